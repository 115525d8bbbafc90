# Adds a continuous cache of the translations before.
#   m2scale extend runs/short/europarl recipes/methods/europarl/cache.yaml
# To get the data: python -m data_tools.examples europarl
run_dir: ../../../runs/methods/europarl/cache
data:
  root: ../../../corpora/europarl
  train:
    - {file: train.jsonl.gz, languages: [en, fr], lines: ":220000"}  # the rest is the pronoun test of benchmarks.documents
  valid:
    - {file: valid.jsonl.gz, languages: [en, fr]}
  test:
    - {file: test.jsonl.gz, languages: [en, fr]}
tasks: {hub: en, directions: ["en:fr"], denoise: none}
model:
  pack: {name: cache, kind: cache, context: 3}
train:
  steps: 600
  batch_tokens: 500
  batches_per_step: 4
  learning_rate: 0.003
  warmup_steps: 30
  schedule: linear
  checkpoint_every: 150
tracking: {experiment: methods}
