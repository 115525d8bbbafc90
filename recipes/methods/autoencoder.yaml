# Adds Spanish from 500 pairs, and from round trips of monolingual text.
#   m2scale add-language runs/short/tatoeba-without-es recipes/methods/autoencoder.yaml
# To get the data: python -m data_tools.examples tatoeba
run_dir: ../../runs/methods/autoencoder
data:
  root: ../../corpora/tatoeba
  train:
    - {file: train.en-es.tsv.gz, languages: [en, es], lines: ":500"}
    - files: {es: mono.es.gz}
    - {file: train.en-de.tsv.gz, languages: [en], columns: [1]}
  valid:
    - {files: {en: valid.en.gz, es: valid.es.gz}, lines: ":300"}
  test:
    - files: {en: test.en.gz, de: test.de.gz, fr: test.fr.gz, es: test.es.gz}
vocab: {size: 2000}
tasks: {monolingual: autoencoder}
train: {steps: 500, batch_tokens: 640, learning_rate: 0.005, warmup_steps: 30, schedule: linear, checkpoint_every: 100, best_by: bleu}
tracking: {experiment: methods}
