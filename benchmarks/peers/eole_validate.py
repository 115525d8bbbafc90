"""python -m benchmarks.peers.eole_validate CONFIG STEP ...: eole's own `train`, which translates after those steps.

Each time it prints its translations and its clocks, and then waits for a line. The clocks stand still meanwhile.
"""

import json
import sys
import time
from typing import Any

import torch
from eole.bin.main import main
from eole.trainer import Trainer

config, *steps = sys.argv[1:]
train_step = Trainer._train_step
CLOCKS = {"cpu": time.process_time, "wall": time.monotonic}
untimed = dict.fromkeys(CLOCKS, 0.0)


def step_and_translate(self: Any, *arguments: Any, step: int) -> None:
    train_step(self, *arguments, step=step)
    if str(step) not in steps:
        return
    clocks = {name: clock() - untimed[name] for name, clock in CLOCKS.items()}
    self.model.eval()
    with torch.no_grad():
        pieces, _, _ = self.scoring_preparator.translate(model=self.model, gpu_rank=self.config.gpu_rank, step=step)
    self.model.decoder._disable_cache()
    self.model.train()
    print("\n" + json.dumps({"pieces": pieces, **clocks}), flush=True)
    input()
    untimed.update({name: clock() - clocks[name] for name, clock in CLOCKS.items()})


Trainer._train_step = step_and_translate
sys.argv = ["eole", "train", "-config", config]
main()
