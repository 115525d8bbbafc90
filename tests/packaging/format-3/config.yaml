run_dir: run
data:
  root: text
  train:
  - files:
      en: train.en-qaa.en
      qaa: train.en-qaa.qaa
  - files:
      en: train.en-qab.en
      qab: train.en-qab.qab
vocab:
  size: 400
model:
  preset: tiny
  width: 16
  heads: 2
  feed_forward: 32
  encoder_layers: 1
  decoder_layers: 1
train:
  batch_tokens: 250
  learning_rate: 0.01
  warmup_steps: 10
  precision: fp32
  log_every: 100
  bleu_sentences: 0
  keep_checkpoints: 1
  steps: 300
cluster:
  device: cpu
