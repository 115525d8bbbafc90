# m2scale sweep recipes/sweeps/default.yaml
# The short recipe with three seeds, beside plain JM2M with the same optimizer and translation batches.
config: ../short/multi30k.yaml
run_dir: ../../runs/default
variants:
  default: {seeds: [1, 2, 3]}
  JM2M: {tasks: {denoise: none, stand_ins: 0}, model: {encoder_layers: 2, bridge: {kind: none}}}
