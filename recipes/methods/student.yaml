# Adds a fast decoder that writes German, to an imported model or to the one of recipes/short/tatoeba.yaml:
#   m2scale extend models/nllb recipes/methods/student.yaml
# The model first translates the English text, and the decoder learns those translations.
# To get the data: python -m data_tools.examples tatoeba
run_dir: ../../runs/methods/student
data:
  root: ../../corpora/tatoeba
  train:
    - {file: train.en-de.tsv.gz, languages: [en], columns: [1]}
  valid:
    - files: {en: valid.en.gz, de: valid.de.gz}
  test:
    - files: {en: test.en.gz, de: test.de.gz}
vocab: {size: 2000}
model:
  pack: {name: student, kind: student, target: de}
train: {steps: 700, batch_tokens: 1280, warmup_steps: 30, schedule: linear}
tracking: {experiment: methods}
