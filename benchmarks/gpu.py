"""The two figures that matter on a GPU, in under ten minutes and with no peer installed.

One is a `base` step with 12 languages, beside a plain PyTorch loop over the same modules and batches. The other is
decoding, beside the first release. On a CPU it runs a small model, and also tries the grouped path there.
"""

import subprocess
import sys
from typing import Any

from benchmarks.harness import ROOT, Bench, Contender, compare, ratio
from benchmarks.training import ours
from data_tools.prepare.pipeline import Preparation
from m2scale.config import load_config

FIRST_RELEASE = "7be6ea8"
_WRITE_MODEL = (
    "import sys, pathlib; from benchmarks import decoding, harness; "
    "decoding._write_model(harness.Bench(sys.argv[1], pathlib.Path(sys.argv[2]), 'cpu', ['fp32'], 1))"
)


def measure(bench: Bench) -> dict[str, Any]:
    training, decoding = _training(bench), _decoding(bench)
    return {
        "gpu": {
            "training": training,
            "decoding": decoding,
            "vs_plain": ratio(training, "m2scale", "plain PyTorch loop"),
            "vs_first_release": ratio(decoding, "m2scale", FIRST_RELEASE),
        }
    }


def _training(bench: Bench) -> dict[str, Any]:
    """Multi30k has three languages beside English, so each stands in for several, on lines of their own."""
    texts, on_gpu = (["de", "fr", "cs"] * 4)[:11], bench.device == "cuda"
    corpora = [
        {"files": {"en": "train.en.gz", f"{text}-{n}": f"train.{text}.gz"}, "lines": f"{n // 3}::4"}
        for n, text in enumerate(texts)
    ]
    settings = {
        "data": {"train": corpora},
        "vocab": {"size": 16000 if on_gpu else 1000},
        "model": {"preset": "base" if on_gpu else "small"},
        "train": {"batch_tokens": 4096 if on_gpu else 200, "precision": bench.precisions[0]},
    }
    Preparation(load_config(bench.config_file("twelve", settings))).run()
    kinds = {"m2scale": "with_deepspeed", "plain PyTorch loop": "plain_loop"} | (
        {} if on_gpu else {"grouped": "grouped"}
    )
    return compare(bench, {name: ours(bench, kind, name="twelve") for name, kind in kinds.items()})


def _decoding(bench: Bench) -> dict[str, Any]:
    """The first release writes the model, so that both can read it."""
    (old := bench.scratch / "first-release").mkdir()
    subprocess.run(
        ["tar", "-x", "-C", old], input=subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=ROOT), check=True
    )
    subprocess.run([sys.executable, "-c", _WRITE_MODEL, bench.multi30k, old], cwd=old, check=True)
    command = [sys.executable, "-m", "benchmarks.decoding", old / "decoding", bench.device, bench.precisions[0], 4]
    figures = compare(bench, {"m2scale": Contender(command), FIRST_RELEASE: Contender(["env", "-C", old, *command])})
    return {name: {key: own[key] for key in ("median", "low", "high")} for name, own in figures.items()}
