"""python -m benchmarks.peers.mammoth_train CONFIG: MAMMOTH's own training command, with a timer at each step."""

import sys
from importlib.metadata import version
from typing import Any

from mammoth.bin.train import main
from mammoth.trainer import Trainer

from benchmarks.rounds import StepTimer

timer = StepTimer(version=version("mammoth-nlp"))
accumulate = Trainer._gradient_accumulation


def timed_accumulation(self: Any, batches: Any, *arguments: Any) -> None:
    batches = list(batches)
    accumulate(self, batches, *arguments)
    timer.step(sum(int(batch.tgt.mask[1:].sum()) for batch, _, _ in batches))


Trainer._gradient_accumulation = timed_accumulation  # also in the processes that it spawns, which import this file
if __name__ == "__main__":
    sys.argv = ["mammoth_train", "-config", sys.argv[1], "-node_rank", "0"]
    main()
