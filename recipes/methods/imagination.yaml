# Teaches the memory to predict its picture. Translation then needs none. The pictures are generated.
#   python -m data_tools.examples multi30k
#   python -m data_tools.stamps corpora/multi30k runs/stamps
#   m2scale extend runs/short/multi30k recipes/methods/imagination.yaml
run_dir: ../../runs/methods/imagination
data:
  root: ../../runs/stamps
  train:
    - {file: train.tsv, languages: [picture, en, de, fr, cs]}
  valid:
    - {file: valid.tsv, languages: [picture, en, de, fr, cs]}
  test:
    - {file: test.tsv, languages: [picture, en, de, fr, cs]}
tasks: {directions: [en:de, en:fr, en:cs], denoise: none, stand_ins: 0}
model:
  pack: {name: imagination, kind: imagination, encoder: "hf:facebook/dinov2-small", pixels: 112}
train: {steps: 600, batch_tokens: 640, learning_rate: 0.005, warmup_steps: 20, schedule: linear}
tracking: {experiment: methods}
