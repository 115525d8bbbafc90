# Adds a decoder that writes from right to left.
#   m2scale extend runs/short/multi30k recipes/methods/reversed.yaml
# To get the data: python -m data_tools.examples multi30k
run_dir: ../../runs/methods/reversed
data:
  root: ../../corpora/multi30k
  train:
    - {files: {en: train.en.gz, de: train.de.gz}, lines: "0::3"}
    - {files: {en: train.en.gz, fr: train.fr.gz}, lines: "1::3"}
    - {files: {en: train.en.gz, cs: train.cs.gz}, lines: "2::3"}
  valid:
    - files: {en: val.en.gz, de: val.de.gz, fr: val.fr.gz, cs: val.cs.gz}
  test:
    - files: {en: test_2016_flickr.en.gz, de: test_2016_flickr.de.gz, fr: test_2016_flickr.fr.gz, cs: test_2016_flickr.cs.gz}
tasks: {hub: en, directions: [en:de, en:fr, en:cs, de:en]}  # a decoder needs only one source to learn from
model:
  pack: {name: reversed, kind: reversed}
train: {steps: 600, batch_tokens: 480, learning_rate: 0.006, warmup_steps: 20, schedule: linear, best_by: bleu}
tracking: {experiment: methods}
