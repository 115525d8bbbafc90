# m2scale sweep recipes/sweeps/europarl.yaml
# The published ablation, and m2scale's default method beside it. NOT YET RUN. Each run takes four GPUs.
# It lacks the published M2M, PIV-S and back-translation rows.
config: ../europarl.yaml
run_dir: ../../runs/europarl-ablation
variants:
  JM2M: {tasks.denoise: none, model.bridge.kind: none}   # its pivot is PIV-M
  SEL: {tasks.denoise: none, model.bridge.kind: sel}
  TAB: {tasks.denoise: none}
  REC: {tasks.denoise: rec, model.bridge.kind: none}
  DAE: {model.bridge.kind: none}
  DAE + SEL: {model.bridge.kind: sel}
  DAE + TAB: {}
  1-1:
    tasks.denoise: none
    model.bridge.kind: none
    model.groups: {all: {languages: [de, en, fi, fr]}}
    vocab.size: 32000
  default: {method: flexible, complete_pairs.rounds: 1}
