# m2scale sweep recipes/sweeps/backtranslation.yaml train.init_from=runs/short/multi30k
# Ways to back-translate, each from the same model and for the same steps.
config: ../multi30k-bt.yaml
run_dir: ../../runs/backtranslation
settings:
  train: {steps: 300, batch_tokens: 480, warmup_steps: 30, checkpoint_every: 300}
  cluster.workers: 1
  tracking.experiment: backtranslation
variants:
  beam: {}
  tagged: {tasks.tag_synthetic: true}
  no synthetic data: {backtranslate.rounds: 0}
  forward: {backtranslate.forward: true}
  sampling: {backtranslate.generation.method: nucleus}
  filtered: {backtranslate.filters.min_round_trip: 35}
  online: {backtranslate.rounds: 0, tasks.online: hub}
