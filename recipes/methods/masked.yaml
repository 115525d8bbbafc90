# Adds a decoder that writes all places at once, and the least certain again in each pass.
#   m2scale extend runs/short/multi30k recipes/methods/masked.yaml
# To get the data: python -m data_tools.examples multi30k
run_dir: ../../runs/methods/masked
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
tasks: {hub: en, denoise_weight: 0.1}
model:
  pack: {name: masked, kind: masked, passes: 6}
train:
  steps: 300
  batches_per_step: 4
  batch_tokens: 480
  learning_rate: 0.006
  warmup_steps: 20
  schedule: linear
  best_by: bleu
tracking: {experiment: methods}
