# Adds Spanish with no pair at all. The validation text is read in each language by itself.
#   m2scale add-language runs/short/tatoeba-without-es recipes/methods/unsupervised.yaml
# To get the data: python -m data_tools.examples tatoeba
run_dir: ../../runs/methods/unsupervised
data:
  root: ../../corpora/tatoeba
  train:
    - {for: [es, fr], files: {"{lang}": "mono.{lang}.gz"}}
    - {file: train.en-de.tsv.gz, languages: [en], columns: [1]}
  valid:
    - {for: [en, es, fr], files: {"{lang}": "valid.{lang}.gz"}, lines: ":300"}
  test:
    - files: {en: test.en.gz, de: test.de.gz, fr: test.fr.gz, es: test.es.gz}
vocab: {size: 2000}
tasks: {monolingual: unsupervised, lexicon_batches: 150}
train: {steps: 500, batch_tokens: 640, learning_rate: 0.005, warmup_steps: 30, schedule: linear, checkpoint_every: 100}
tracking: {experiment: methods}
