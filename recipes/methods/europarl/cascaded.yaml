# Adds gated attention to the sentences before.
#   m2scale extend runs/short/europarl recipes/methods/europarl/cascaded.yaml
# To get the data: python -m data_tools.examples europarl
run_dir: ../../../runs/methods/europarl/cascaded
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
  pack: {name: cascaded, kind: cascaded, context: 2}
train:
  steps: 1000
  batch_tokens: 500
  batches_per_step: 4
  learning_rate: 0.002
  warmup_steps: 30
  schedule: linear
  checkpoint_every: 250
tracking: {experiment: methods}
