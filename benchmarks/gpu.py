"""A `base` training step with 12 languages, beside a plain PyTorch loop over the same modules and batches.

It takes a few minutes on a GPU and needs no peer. On a CPU it runs a small model, and also tries the grouped path.
"""

from typing import Any

from benchmarks.harness import Bench, compare, ratio
from benchmarks.training import ours
from data_tools.prepare.pipeline import Preparation
from m2scale.config import load_config


def measure(bench: Bench) -> dict[str, Any]:
    training = _training(bench)
    return {"gpu": {"training": training, "vs_plain": ratio(training, "m2scale", "plain PyTorch loop")}}


def _training(bench: Bench) -> dict[str, Any]:
    """The trainers' speeds. Multi30k has three languages beside English, so each plays several, on its own lines."""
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
    kinds = {"m2scale": "with_deepspeed", "plain PyTorch loop": "plain_loop"}
    if not on_gpu:
        kinds["grouped"] = "grouped"
    return compare(bench, {name: ours(bench, kind, name="twelve") for name, kind in kinds.items()})
