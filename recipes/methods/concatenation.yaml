# Adds a decoder that also reads the sentence before, and its translation.
#   m2scale extend runs/short/help recipes/methods/concatenation.yaml
# To get the data: python -m data_tools.examples help
run_dir: ../../runs/methods/concatenation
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
  pack: {name: concatenation, kind: concatenation, context: 1}
train: {steps: 800, batch_tokens: 640, learning_rate: 0.004, warmup_steps: 20, schedule: linear}
tracking: {experiment: methods}
