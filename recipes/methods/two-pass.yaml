# Adds a second decoder, which reads drafts of a sentence and of its neighbours.
#   m2scale extend runs/short/help recipes/methods/two-pass.yaml
# To get the data: python -m data_tools.examples help
run_dir: ../../runs/methods/two-pass
data:
  root: ../../corpora/help  # its rows name their documents
  train:
    - {for: [de, fr, cs], file: "train.{pair}.jsonl.gz", languages: [en, "{lang}"]}
  valid:
    - {file: valid.jsonl.gz, languages: [en, de, fr, cs]}
  test:
    - {file: test.jsonl.gz, languages: [en, de, fr, cs]}
tasks: {hub: en, denoise: none}
model:
  pack: {name: two-pass, kind: two-pass, context: 1}
train: {steps: 260, batch_tokens: 640, learning_rate: 0.003, warmup_steps: 20, schedule: linear}
tracking: {experiment: methods}
