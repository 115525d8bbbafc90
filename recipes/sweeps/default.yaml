# m2scale sweep recipes/sweeps/default.yaml
# The Multi30k recipe, beside plain JM2M with the same layers, optimizer and CPU time, at its best checkpoint.
config: ../multi30k.yaml
run_dir: ../../runs/default
settings: {cluster.workers: 1}
variants:
  default: {seeds: [1, 2]}
  JM2M:
    tasks: {denoise: none, stand_ins: 0}
    model: {encoder_layers: 2, bridge: {kind: none}}
    train: {steps: 6000, checkpoint_every: 500, best_by: bleu, bleu_sentences: 500}
    complete_pairs.rounds: 0
