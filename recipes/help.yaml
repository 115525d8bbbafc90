# LibreOffice's help pages, with the default method. It trains on the English pairs, and then completes the pairs.
# To get the data: python -m data_tools.examples help
run_dir: ../runs/help
data:
  root: ../corpora/help
  train:
    - {for: [de, fr, cs], file: "train.{pair}.jsonl.gz", languages: [en, "{lang}"]}
  valid:
    - {file: valid.jsonl.gz, languages: [en, de, fr, cs]}
  test:
    - {file: test.jsonl.gz, languages: [en, de, fr, cs]}
vocab: {size: 2000}
tasks: {hub: en, synthetic_ratio: 2}
model: {preset: small, feed_forward: 256, encoder_layers: 1, bridge: {layers: 1}, tie_output: true, dropout: 0}
train: {steps: 1600, batch_tokens: 640, learning_rate: 0.005, warmup_steps: 100, schedule: linear, checkpoint_every: 400}
complete_pairs: {rounds: 1, steps: 1100}
tracking: {experiment: help}
