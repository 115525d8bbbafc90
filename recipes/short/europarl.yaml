# The European Parliament's proceedings (Koehn 2005), from English to French, in a quarter of an hour on one core.
# To get the data: python -m data_tools.examples europarl
run_dir: ../../runs/short/europarl
data:
  root: ../../corpora/europarl
  train:
    - {file: train.jsonl.gz, languages: [en, fr]}
  valid:
    - {file: valid.jsonl.gz, languages: [en, fr]}
  test:
    - {file: test.jsonl.gz, languages: [en, fr]}
vocab: {size: 4000, sample: 50000}
tasks: {hub: en, directions: ["en:fr"], denoise: none}
# One direction needs no bridge, so the encoder has a second layer in its place.
model: {preset: small, feed_forward: 256, bridge: {kind: none}, tie_output: true, dropout: 0}
train:
  steps: 2800
  batch_tokens: 500
  batches_per_step: 4   # a batch holds sentences of one length, and a step should see several
  learning_rate: 0.005
  warmup_steps: 80
  schedule: linear
  checkpoint_every: 400
tracking: {experiment: short}
