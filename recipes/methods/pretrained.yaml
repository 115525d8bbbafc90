# Adds the source `mul`: any language that a multilingual encoder reads. It learns from English, German and French.
#   m2scale extend runs/short/tatoeba-without-es recipes/methods/pretrained.yaml
# To get the data: python -m data_tools.examples tatoeba
run_dir: ../../runs/methods/pretrained
data:
  root: ../../corpora/tatoeba
  train:
    - {for: [de, fr], file: "train.en-{lang}.tsv.gz", languages: [en, mul], lines: "::3"}
    - {for: [de, fr], file: "train.en-{lang}.tsv.gz", languages: [mul, "{lang}"], lines: "1::8"}
  valid:
    - files: {mul: valid.fr.gz, en: valid.en.gz, de: valid.de.gz}
  test:
    - files: {mul: test.es.gz, en: test.en.gz, de: test.de.gz, fr: test.fr.gz}
model:
  pack: {name: mul, kind: pretrained, encoder: "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", layers: 2}
train: {steps: 1200, batch_tokens: 640, learning_rate: 0.004, warmup_steps: 50, schedule: linear}
tracking: {experiment: methods}
