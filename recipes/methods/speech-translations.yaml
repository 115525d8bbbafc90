# Adds English speech, learnt from transcripts and translations. The audio is synthetic: espeak-ng speaks the captions.
#   m2scale extend runs/short/multi30k recipes/methods/speech-translations.yaml
# To get the data: python -m data_tools.examples multi30k
run_dir: ../../runs/methods/speech-translations
data:
  root: ../../corpora/multi30k
  train:  # each caption has the one translation that the text model was trained on
    - files: {en-speech: train.en.gz, en: train.en.gz, de: train.de.gz}
      lines: "0:9000:3"
      voices: &voices [en-us, en-us+m1, en-us+m2, en-us+m4, en-us+m6, en-us+m7, en-us+f1, en-us+f2, en-us+f3, en-us+f5, en-us+linda, en-us+Annie]
    - {files: {en-speech: train.en.gz, en: train.en.gz, fr: train.fr.gz}, lines: "1:9000:3", voices: *voices}
    - {files: {en-speech: train.en.gz, en: train.en.gz, cs: train.cs.gz}, lines: "2:9000:3", voices: *voices}
  valid:
    - {files: {en-speech: val.en.gz, en: val.en.gz, de: val.de.gz, fr: val.fr.gz, cs: val.cs.gz}, lines: ":200", voices: [en-us+m5]}
  test:  # in a voice that training never hears
    - files: {en-speech: test_2016_flickr.en.gz, de: test_2016_flickr.de.gz, fr: test_2016_flickr.fr.gz, cs: test_2016_flickr.cs.gz}
      voices: [en-us+f4]
tasks: {temperature: 1}  # half of the batches are then transcripts
model:
  pack: {name: en-speech, kind: speech, transcript: en, layers: 3}
train: {steps: 500, batch_tokens: 2000, batches_per_step: 2, learning_rate: 0.004, warmup_steps: 50, schedule: linear, checkpoint_every: 125}
tracking: {experiment: methods}
