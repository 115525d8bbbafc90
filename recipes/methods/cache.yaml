# Adds a cache of the words that the sentences before were translated with.
#   m2scale extend runs/short/help recipes/methods/cache.yaml
# To get the data: python -m data_tools.examples help
run_dir: ../../runs/methods/cache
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
  pack: {name: cache, kind: cache, context: 3}
train: {steps: 300, batch_tokens: 640, learning_rate: 0.003, warmup_steps: 20, schedule: linear}
tracking: {experiment: methods}
