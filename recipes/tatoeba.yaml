# Everyday sentences (tatoeba.org), with the default method. It trains on the English pairs, and then completes the pairs.
# To get the data: python -m data_tools.examples tatoeba
run_dir: ../runs/tatoeba
data:
  root: ../corpora/tatoeba
  train:
    - {for: [de, fr, es], file: "train.{pair}.tsv.gz", languages: [en, "{lang}"]}
  valid:
    - files: {en: valid.en.gz, de: valid.de.gz, fr: valid.fr.gz, es: valid.es.gz}
  test:
    - files: {en: test.en.gz, de: test.de.gz, fr: test.fr.gz, es: test.es.gz}
vocab: {size: 2000}
tasks: {hub: en, synthetic_ratio: 2}
model: {preset: small, feed_forward: 256, encoder_layers: 1, bridge: {layers: 1}, tie_output: true, dropout: 0}
train: {steps: 1800, batch_tokens: 640, learning_rate: 0.005, warmup_steps: 100, schedule: linear, checkpoint_every: 400}
complete_pairs: {rounds: 1, steps: 1400}
tracking: {experiment: tatoeba}
