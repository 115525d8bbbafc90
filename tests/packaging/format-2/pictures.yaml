run_dir: pictures
data:
  root: text
  train:
  - file: pictures.tsv
    languages:
    - picture
    - en
    - qab
model:
  pack:
    name: picture-tokens
    kind: picture-tokens
    pixels: 32
tasks:
  stand_ins: 0
  denoise_hub: false
  directions:
  - en:qab
  denoise: none
train:
  batch_tokens: 150
  learning_rate: 0.01
  warmup_steps: 10
  precision: fp32
  log_every: 100
  bleu_sentences: 0
  keep_checkpoints: 1
  steps: 25
cluster:
  device: cpu
