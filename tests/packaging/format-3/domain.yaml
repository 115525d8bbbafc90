cluster:
  device: cpu
train:
  batch_tokens: 150
  learning_rate: 0.01
  warmup_steps: 10
  precision: fp32
  log_every: 100
  bleu_sentences: 0
  keep_checkpoints: 1
  steps: 25
run_dir: domain
data:
  root: text
  train:
  - files:
      en: train.en-qab.en
      qab: train.en-qab.qab
model:
  pack:
    name: legal
    rank: 2
    pieces: 0
