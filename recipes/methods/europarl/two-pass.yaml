# Adds a decoder that reads drafts of the sentence and of its neighbours.
#   m2scale extend runs/short/europarl recipes/methods/europarl/two-pass.yaml
# To get the data: python -m data_tools.examples europarl
run_dir: ../../../runs/methods/europarl/two-pass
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
  pack: {name: two-pass, kind: two-pass, context: 1, context_layers: 1}  # the model has no French encoder
train:
  steps: 400
  batch_tokens: 500
  batches_per_step: 4
  learning_rate: 0.002
  warmup_steps: 30
  schedule: linear
  checkpoint_every: 100
tracking: {experiment: methods}
