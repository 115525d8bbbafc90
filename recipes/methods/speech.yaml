# Adds English speech, learnt from transcripts alone. The audio is synthetic: espeak-ng speaks the captions.
#   m2scale extend runs/short/multi30k recipes/methods/speech.yaml
# To get the data: python -m data_tools.examples multi30k
run_dir: ../../runs/methods/speech
data:
  root: ../../corpora/multi30k
  train:
    - files: {en-speech: train.en.gz, en: train.en.gz}
      lines: ":9000"
      voices: [en-us, en-us+m1, en-us+m2, en-us+m4, en-us+m6, en-us+m7, en-us+f1, en-us+f2, en-us+f3, en-us+f5, en-us+linda, en-us+Annie]
  valid:
    - {files: {en-speech: val.en.gz, en: val.en.gz}, lines: ":200", voices: [en-us+m5]}
  test:  # in a voice that training never hears
    - files: {en-speech: test_2016_flickr.en.gz, de: test_2016_flickr.de.gz, fr: test_2016_flickr.fr.gz, cs: test_2016_flickr.cs.gz}
      voices: [en-us+f4]
model:
  pack: {name: en-speech, kind: speech, transcript: en, layers: 3}
train: {steps: 1000, batch_tokens: 2000, learning_rate: 0.004, warmup_steps: 50, schedule: linear, checkpoint_every: 250}
tracking: {experiment: methods}
