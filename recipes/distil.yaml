# T5 writes German and French for Tatoeba's English, and a modular model learns from that alone.
# It needs the extra `teachers`. docs/distilling.md has the lines to change for OPUS-MT and NLLB.
# To get the data: python -m data_tools.examples tatoeba
run_dir: ../runs/distil
data:
  root: ../corpora/tatoeba
  train:
    - {file: "train.en-*.tsv.gz", languages: [en], columns: [1], lines: ":20000"}
  valid:
    - files: {en: valid.en.gz, de: valid.de.gz, fr: valid.fr.gz}
  test:
    - files: {en: test.en.gz, de: test.de.gz, fr: test.fr.gz}
distil:
  teachers:
    en:de: hf:google-t5/t5-small
    en:fr: hf:google-t5/t5-small
  generation: {method: greedy}
vocab: {size: 3000}
tasks: {hub: en}
model: {preset: small, feed_forward: 256, encoder_layers: 1, bridge: {layers: 1}, tie_output: true, dropout: 0}
train: {steps: 2400, batch_tokens: 900, learning_rate: 0.004, warmup_steps: 100, schedule: linear, checkpoint_every: 400}
tracking: {experiment: distil}
