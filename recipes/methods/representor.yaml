# One set of layers for each language, which both encodes and decodes. It is a model of its own, and no pack.
#   m2scale train recipes/methods/representor.yaml
# To get the data: python -m data_tools.examples multi30k
run_dir: ../../runs/methods/representor
data:
  root: ../../corpora/multi30k
  train:
    - {files: {en: train.en.gz, de: train.de.gz}, lines: "0::3"}
    - {files: {en: train.en.gz, fr: train.fr.gz}, lines: "1::3"}
    - {files: {en: train.en.gz, cs: train.cs.gz}, lines: "2::3"}
  valid:
    - files: {en: val.en.gz, de: val.de.gz, fr: val.fr.gz, cs: val.cs.gz}
  test:
    - files:
        en: test_2016_flickr.en.gz
        de: test_2016_flickr.de.gz
        fr: test_2016_flickr.fr.gz
        cs: test_2016_flickr.cs.gz
vocab: {size: 2000}
tasks: {hub: en}
model: {preset: small, representor: true, feed_forward: 256, bridge: {layers: 1}, tie_output: true, dropout: 0}
train: {steps: 500, batch_tokens: 480, learning_rate: 0.005, warmup_steps: 60, schedule: linear}
tracking: {experiment: methods}
