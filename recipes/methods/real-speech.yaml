# Adds Czech speech, learnt from the transcripts of real recordings through a frozen Whisper encoder.
#   m2scale extend runs/methods/dialogue recipes/methods/real-speech.yaml
# To get the data: python -m data_tools.examples fillets
run_dir: ../../runs/methods/real-speech
data:
  root: ../../corpora/fillets
  train:
    - {file: train.tsv, languages: [cs-speech, cs]}
  valid:
    - {file: valid.tsv, languages: [cs-speech, cs]}
  test:  # from levels of the game that training never hears
    - {file: test.tsv, languages: [cs-speech, en, de, fr]}
model:
  dropout: 0.2
  pack: {name: cs-speech, kind: speech, transcript: cs, layers: 1, encoder: "hf:openai/whisper-base"}
train: {steps: 1000, batch_tokens: 2000, learning_rate: 0.004, warmup_steps: 50, schedule: linear, checkpoint_every: 250}
tracking: {experiment: methods}
