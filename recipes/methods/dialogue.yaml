# Adapts the Multi30k model to a game's dialogue, from Czech text. real-speech.yaml then adds the recordings.
#   m2scale train recipes/methods/dialogue.yaml
# To get the data: python -m data_tools.examples fillets
run_dir: ../../runs/methods/dialogue
data:
  root: ../../corpora/fillets
  train:
    - {file: train.tsv, languages: [cs, en, de, fr]}
  valid:
    - {file: valid.tsv, languages: [cs, en, de, fr]}
  test:
    - {file: test.tsv, languages: [cs, en, de, fr]}
tasks: {hub: en, directions: [cs:en, cs:de, cs:fr]}
train:
  init_from: ../../runs/multi30k
  steps: 400
  batch_tokens: 480
  learning_rate: 0.003
  warmup_steps: 20
  schedule: linear
  checkpoint_every: 100
  route_sentences: 0
tracking: {experiment: methods}
