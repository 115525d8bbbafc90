# Image captions (github.com/multi30k/dataset), with the default method, in about a quarter of an hour on one core.
# Each third of the training lines serves one English pair, so no two other languages ever share a sentence.
# To get the data: python -m data_tools.examples multi30k
run_dir: ../../runs/short/multi30k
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
model: {preset: small, feed_forward: 256, encoder_layers: 1, bridge: {layers: 1}, tie_output: true, dropout: 0}
train: {steps: 1000, batch_tokens: 640, learning_rate: 0.005, warmup_steps: 80, schedule: linear, checkpoint_every: 250}
tracking: {experiment: short}
