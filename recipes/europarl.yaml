# The published experiment (Liao and Shi 2022): Europarl in English, German, Finnish and French, with 500,000 pairs a
# direction, on four GPUs. NOT YET RUN. The split and the number of steps are ours, so expect other scores than theirs.
# To get the data: python -m data_tools.examples europarl-v7
run_dir: ../runs/europarl
data:
  root: ../corpora/europarl-v7
  train:
    - {for: [de, fi, fr], file: "train.{pair}.tsv.gz", languages: [en, "{lang}"]}
  valid:
    - files: {en: valid.en.gz, de: valid.de.gz, fi: valid.fi.gz, fr: valid.fr.gz}
  test:
    - files: {en: test.en.gz, de: test.de.gz, fi: test.fi.gz, fr: test.fr.gz}
method: published
vocab: {size: 16000}
tasks: {hub: en}
model: {preset: base}
train:
  steps: 50000
  batch_tokens: 8192   # English's modules serve three directions, and so get the published 24,576 tokens an update
  learning_rate: 0.002
  warmup_steps: 4000
  schedule: inverse_sqrt
  patience: 10
cluster: {workers: 4, device: cuda}
tracking: {experiment: europarl}
