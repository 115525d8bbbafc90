# Trains the model of tatoeba.yaml on, with back-translated monolingual text. docs/results.md has the commands.
run_dir: ../../runs/short/tatoeba-bt
data:
  root: ../../../shared/data/tatoeba
  train:
    - {for: [de, fr, es], file: "train.{pair}.tsv.gz", languages: [en, "{lang}"]}
    - {for: [de, fr, es], files: {"{lang}": "mono.{lang}.gz"}}
  valid:
    - files: {en: valid.en.gz, de: valid.de.gz, fr: valid.fr.gz, es: valid.es.gz}
  test:
    - files: {en: test.en.gz, de: test.de.gz, fr: test.fr.gz, es: test.es.gz}
tasks: {hub: en}
train: {steps: 200, batch_tokens: 640, learning_rate: 0.002, warmup_steps: 20, schedule: linear}
tracking: {experiment: short}
