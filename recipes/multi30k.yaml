# Image captions in English, German, French and Czech (github.com/multi30k/dataset), with the default method.
# It trains on the English pairs, and then completes the pairs. For the published method, add: method=published
# Each third of the training lines serves one English pair, so no two other languages ever share a sentence.
run_dir: ../runs/multi30k
data:
  root: https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw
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
tasks: {hub: en, synthetic_ratio: 2}
model: {preset: small, feed_forward: 256, encoder_layers: 1, bridge: {layers: 1}, tie_output: true}
train:
  steps: 2800
  batch_tokens: 640
  learning_rate: 0.005
  warmup_steps: 100
  schedule: linear
  checkpoint_every: 700
complete_pairs: {rounds: 1, steps: 1200}
cluster: {workers: 2}
tracking: {experiment: multi30k}
