# m2scale train recipes/short/tatoeba-bt.yaml train.init_from=runs/short/tatoeba
# One round of back-translation, with the monolingual text as well.
# To get the data: python -m data_tools.examples tatoeba
run_dir: ../../runs/short/tatoeba-bt
data:
  root: ../../corpora/tatoeba
  train:
    - {for: [de, fr, es], file: "train.{pair}.tsv.gz", languages: [en, "{lang}"]}
    - {for: [de, fr, es], files: {"{lang}": "mono.{lang}.gz"}}
  valid:
    - files: {en: valid.en.gz, de: valid.de.gz, fr: valid.fr.gz, es: valid.es.gz}
  test:
    - files: {en: test.en.gz, de: test.de.gz, fr: test.fr.gz, es: test.es.gz}
tasks: {hub: en}
backtranslate: {rounds: 1, generation: {method: greedy, via: en}}
train: {steps: 600, batch_tokens: 640, learning_rate: 0.003, warmup_steps: 30, schedule: linear}
tracking: {experiment: short}
