# As tatoeba.yaml, with no Spanish: the model that the recipes for a language with few pairs, or none, start from.
# To get the data: python -m data_tools.examples tatoeba
run_dir: ../../runs/short/tatoeba-without-es
data:
  root: ../../corpora/tatoeba
  train:
    - {for: [de, fr], file: "train.{pair}.tsv.gz", languages: [en, "{lang}"]}
  valid:
    - files: {en: valid.en.gz, de: valid.de.gz, fr: valid.fr.gz}
  test:
    - files: {en: test.en.gz, de: test.de.gz, fr: test.fr.gz}
vocab: {size: 2000}
tasks: {hub: en}
model: {preset: small, feed_forward: 256, encoder_layers: 1, bridge: {layers: 1}, tie_output: true, dropout: 0}
train: {steps: 1000, batch_tokens: 640, learning_rate: 0.005, warmup_steps: 80, schedule: linear, checkpoint_every: 250}
tracking: {experiment: short}
