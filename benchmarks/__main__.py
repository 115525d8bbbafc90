"""python -m benchmarks [NAME ...]: measures, then rewrites results.json and the tables in docs/performance.md."""

import json
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Annotated, Literal

import typer

from benchmarks.harness import CORES, ROOT, Bench
from benchmarks.tables import rewrite_tables
from m2scale import storage
from m2scale.kernels.hardware import choose_device, device_name, has_fast_bf16

# Imported only when chosen: the first two need neither Ray nor MLflow.
BENCHMARKS = {
    "training": "training.measure",
    "decoding": "decoding.measure",
    "stack": "stack.overhead",
    "workers": "stack.two_workers",
    "memory": "stack.memory",
    "starting": "stack.starting",
    "learning": "learning.multi30k",
    "learning-europarl": "learning.europarl",
    "preparing": "preparing.measure",
    "languages": "languages.measure",
    "adding": "languages.adding",
    "backtranslating": "bulk.backtranslating",
    "translating": "bulk.translating",
}
_CLOCKED = ("stack", "starting", "learning", "learning-europarl")


def main(
    names: Annotated[
        list[str] | None, typer.Argument(help=f"Of {', '.join(BENCHMARKS)}. By default the first five.")
    ] = None,
    data: Annotated[str, typer.Option(help="The folder that holds multi30k/, ntrex/ and europarl/.")] = "corpora",
    device: str = "cpu",
    rounds: int = 3,
    clock: Annotated[
        Literal["wall", "cpu"], typer.Option(help=f"For {', '.join(_CLOCKED)}. On a busy machine, count CPU seconds.")
    ] = "wall",
) -> None:
    multi30k, chosen = storage.join(storage.absolute(data), "multi30k"), choose_device(device)
    if not storage.exists(f"{multi30k}/train.en.gz"):
        raise typer.BadParameter(
            f"{multi30k} does not hold Multi30k's train.en.gz. Run: python -m data_tools.examples multi30k",
            param_hint="--data",
        )
    if unknown := set(names or []) - set(BENCHMARKS):
        raise typer.BadParameter(f"There is no benchmark called {', '.join(unknown)}.")
    file = ROOT / "benchmarks" / ("results.json" if device == "cpu" else f"results-{device}.json")
    precisions = ["bf16", "fp32"] if has_fast_bf16(chosen) else ["fp32"]
    for name in names or list(BENCHMARKS)[: 5 if device == "cpu" else 2]:
        print(f"{name}:", file=sys.stderr)
        module, _, function = BENCHMARKS[name].partition(".")
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(multi30k, Path(scratch), device, precisions, rounds, clock if name in _CLOCKED else "wall")
            measured = getattr(import_module(f"benchmarks.{module}"), function)(bench)
        results = (json.loads(file.read_text()) if file.exists() else {}) | measured
        cores = f"{len(CORES)} cores" if len(CORES) > 1 else "1 core"
        timing = ", in CPU seconds (`--clock cpu`)" if bench.clock == "cpu" else ""
        results.setdefault("hardware", {})[name] = f"{device_name(chosen)}, {cores}, best in {precisions[0]}{timing}"
        file.write_text(json.dumps(results, indent=1) + "\n")
        print(json.dumps(measured))
        if device == "cpu":
            rewrite_tables(ROOT / "docs/performance.md", results)


typer.run(main)
