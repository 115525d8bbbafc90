# Adds the domain `help` (LibreOffice's help pages) to the model of recipes/short/multi30k.yaml:
#   m2scale extend runs/short/multi30k recipes/methods/domain.yaml
# To get the data: python -m data_tools.examples help
run_dir: ../../runs/methods/domain
data:
  root: ../../corpora/help
  train:
    - {for: [de, fr, cs], file: "train.{pair}.jsonl.gz", languages: [en, "{lang}"]}
  valid:
    - {file: valid.jsonl.gz, languages: [en, de, fr, cs]}
  test:
    - {file: test.jsonl.gz, languages: [en, de, fr, cs]}
tasks: {hub: en}
model:
  pack: {name: help, kind: domain, rank: 32, pieces: 1000}
train: {steps: 1000, batch_tokens: 640, learning_rate: 0.006, warmup_steps: 30, schedule: linear, checkpoint_every: 500}
tracking: {experiment: methods}
