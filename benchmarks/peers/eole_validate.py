"""python -m benchmarks.peers.eole_validate CONFIG: eole's own `train` command, printing each validation's output."""

import json
import sys
import time
from typing import Any

from eole.bin.main import main
from eole.trainer import Trainer

validate, written = Trainer.validate, []


def keep_output(self: Any, scorer: Any, preds: list[str], **_: Any) -> float:
    written[:] = preds
    return 0.0


def timed_validate(self: Any, *arguments: Any, **options: Any) -> Any:
    start = time.monotonic()
    statistics = validate(self, *arguments, **options)
    print("\n" + json.dumps({"pieces": written, "seconds": time.monotonic() - start}), flush=True)
    return statistics


Trainer._eval_handler, Trainer.validate = keep_output, timed_validate
sys.argv = ["eole", "train", "-config", sys.argv[1]]
main()
