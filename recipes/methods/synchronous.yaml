# Adds a decoder that writes from both ends at once.
#   m2scale extend runs/multi30k recipes/methods/synchronous.yaml
# To get the data: python -m data_tools.examples multi30k
run_dir: ../../runs/methods/synchronous
data:
  root: ../../corpora/multi30k
  train:
    - {files: {en: train.en.gz}}
    - {files: {fr: train.fr.gz}, lines: "1::3"}
    - {files: {en: train.en.gz, de: train.de.gz}, lines: "0::3", weight: 4}  # or the distilled pairs would outnumber these
  valid:
    - files: {en: val.en.gz, de: val.de.gz, fr: val.fr.gz}
  test:
    - files: {en: test_2016_flickr.en.gz, de: test_2016_flickr.de.gz, fr: test_2016_flickr.fr.gz}
distil:  # the model first translates the monolingual text; distil.folder=FOLDER shares that among recipes
  teachers: {en:de: self, fr:de: self}
tasks: {hub: en, directions: [en:de, fr:de], denoise: none, temperature: 1}
model:
  pack: {name: synchronous, kind: synchronous}
train:
  steps: 3000
  learning_rate: 0.003
  checkpoint_every: 500
  batches_per_step: 4
  batch_tokens: 480
  warmup_steps: 30
  schedule: linear
  best_by: bleu
  bleu_sentences: 500
tracking: {experiment: methods}
