"""python -m benchmarks.peers.eole_train CONFIG: eole's own `train` command, with a timer after each step."""

import sys
from importlib.metadata import version
from typing import Any

from eole.bin.main import main
from eole.trainer import Trainer

from benchmarks.rounds import StepTimer

timer = StepTimer(version=version("eole"))
train_step = Trainer._train_step


def timed_step(self: Any, batches: Any, normalization: int, total: Any, *arguments: Any, **options: Any) -> None:
    before = total.n_tokens
    train_step(self, batches, normalization, total, *arguments, **options)
    timer.step(total.n_tokens - before)


Trainer._train_step = timed_step
sys.argv = ["eole", "train", "-config", sys.argv[1]]
main()
