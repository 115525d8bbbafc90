# m2scale train recipes/multi30k-bt.yaml train.init_from=runs/multi30k
# One round of back-translation on the data of multi30k.yaml. The shape and vocabularies are the starting model's.
run_dir: ../runs/multi30k-bt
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
tasks: {hub: en, denoise_weight: 0.25}
backtranslate:
  rounds: 1
  generation: {method: beam, via: en}
train:
  steps: 600
  batch_tokens: 640
  learning_rate: 0.002
  warmup_steps: 50
  schedule: linear
  checkpoint_every: 200
cluster: {workers: 2}
tracking: {experiment: multi30k}
