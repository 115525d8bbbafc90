# m2scale sweep recipes/sweeps/ablation.yaml
# The default method, and what is left of it without each part. docs/results.md has the scores.
# Every run has six translation batches a step, and two layers between the source's embedding and the decoder.
config: ../short/multi30k.yaml
run_dir: ../../runs/ablation
settings:
  train: {steps: 500, batch_tokens: 480, warmup_steps: 50, route_sentences: 0}
  tracking.experiment: ablation
variants:
  default: {}
  JM2M: {tasks.denoise: none, model.encoder_layers: 2, model.bridge.kind: none}   # its pivot is PIV-M
  REC: {tasks.denoise: rec, model.encoder_layers: 2, model.bridge.kind: none}
  DAE: {model.encoder_layers: 2, model.bridge.kind: none}
  SEL: {tasks.denoise: none, model.bridge.kind: sel}
  TAB: {tasks.denoise: none, loss.alignment: 0}
  DAE + SEL: {model.bridge.kind: sel}
  DAE + TAB: {loss.alignment: 0}
  published:
    method: published
    model.bridge.queries: 16
    train: {learning_rate: 0.003, warmup_steps: 100}
  1-1:
    tasks.denoise: none
    model.encoder_layers: 2
    model.bridge.kind: none
    model.groups: {all: {languages: [cs, de, en, fr]}}
    vocab.size: 4000
  M2M:
    tasks: {denoise: none, directions: all}
    model.encoder_layers: 2
    model.bridge.kind: none
    train.batches_per_step: 6
    data.train:
      - {files: {en: train.en.gz, de: train.de.gz}, lines: "0::3"}
      - {files: {en: train.en.gz, fr: train.fr.gz}, lines: "1::3"}
      - {files: {en: train.en.gz, cs: train.cs.gz}, lines: "2::3"}
      - {files: {de: train.de.gz, fr: train.fr.gz}, lines: "2::3"}
      - {files: {fr: train.fr.gz, cs: train.cs.gz}, lines: "0::3"}
      - {files: {cs: train.cs.gz, de: train.de.gz}, lines: "1::3"}
  PIV-S:   # each pair has an English of its own, so these are three bilingual models
    tasks: {denoise: none, hub: [en-de, en-fr, en-cs]}
    model.encoder_layers: 2
    model.bridge.kind: none
    data.train:
      - {files: {en-de: train.en.gz, de: train.de.gz}, lines: "0::3"}
      - {files: {en-fr: train.en.gz, fr: train.fr.gz}, lines: "1::3"}
      - {files: {en-cs: train.en.gz, cs: train.cs.gz}, lines: "2::3"}
    data.valid:
      - {files: {en-de: val.en.gz, de: val.de.gz}}
      - {files: {en-fr: val.en.gz, fr: val.fr.gz}}
      - {files: {en-cs: val.en.gz, cs: val.cs.gz}}
    data.test:
      - {files: {en-de: test_2016_flickr.en.gz, de: test_2016_flickr.de.gz}}
      - {files: {en-fr: test_2016_flickr.en.gz, fr: test_2016_flickr.fr.gz}}
      - {files: {en-cs: test_2016_flickr.en.gz, cs: test_2016_flickr.cs.gz}}
      - {files: {de: test_2016_flickr.de.gz, fr: test_2016_flickr.fr.gz, cs: test_2016_flickr.cs.gz}}
