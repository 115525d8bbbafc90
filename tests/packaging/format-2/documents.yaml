run_dir: documents
data:
  root: text
  train:
  - files:
      en: documents.en
      qab: documents.qab
    documents: blank-lines
model:
  pack:
    name: concatenation
    kind: concatenation
    context: 1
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
