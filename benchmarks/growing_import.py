"""Adds Spanish and a fast decoder to a stand-in for M2M-100, beside full fine-tuning for the same CPU time.

    python -m benchmarks.growing_import TATOEBA FOLDER

It prints the tables of docs/adding-to-nllb.md and docs/fast-decoder.md. What FOLDER already holds is not redone.
"""

import gzip
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from sacrebleu import corpus_bleu

from benchmarks.stand_in import settings, timed_training, train_stand_in
from m2scale import Translator
from m2scale.artifacts.card import describe
from m2scale.artifacts.merge import merge_models
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_addition_config, load_extension_config, load_run_config
from ray_jobs.workflows.addition_configs import addition_configs
from tests.support.runs import write_config

_STEPS, _TRIAL_STEPS, _WARMUP = 300, 25, 20
_NEW, _OLD = ("en:es", "es:en", "de:es", "es:de"), ("en:de", "de:en", "en:fr", "fr:en")
_STUDENT = Path(__file__).parents[1] / "recipes/methods/student.yaml"


def once(file: Path, work: Callable[[], Any]) -> Any:
    if not file.exists():
        result = work()
        file.write_text(json.dumps(result))
    return json.loads(file.read_text())


def add_spanish(data: Path, base: Path, folder: Path, *overrides: str) -> float:
    """What add-language does, without Ray. Returns the CPU seconds of the training."""
    config = settings(data, ["es"], steps=_STEPS, warmup_steps=_WARMUP) | {"vocab": {"size": 2000}}
    loaded = load_addition_config(str(base), write_config(folder, config), ["addition.rank=16", *overrides])
    child = addition_configs(loaded, ModelFolder(str(base)))["es"]
    seconds = timed_training(child)
    merge_models([ModelFolder(str(base)), ModelFolder(child.run_dir)], str(folder / "model"), {})
    return seconds


def fine_tune(data: Path, base: Path, folder: Path, seconds: float) -> dict[str, float]:
    """Trains all the weights with the addition's optimizer, for as many steps as a trial shows to fit the time."""

    def train(name: str, steps: int) -> float:
        rates = {"optimizer": "muon", "learning_rate": 0.004, "embedding_rate": 3, "warmup_steps": _WARMUP}
        config = settings(data, ["es"], init_from=str(base), steps=steps, **rates)
        return timed_training(load_run_config(write_config(folder / name, config), [f"data.prepared={folder}/data"]))

    short, longer = train("short", 5), train("longer", 5 + _TRIAL_STEPS)
    steps = 5 + round((seconds - short) / (longer - short) * _TRIAL_STEPS)
    return {"steps": steps, "seconds": train("run", steps)}


def add_student(data: Path, base: Path, folder: Path) -> float:
    """The recipe, without Ray: the model's translations are made here, and given to it as pairs."""
    rows = gzip.decompress((data / "train.en-de.tsv.gz").read_bytes()).decode().splitlines()
    english = [row.partition("\t")[0] for row in rows]
    translate = Translator.load(base, "cpu", "fp32").translate
    german = once(folder.with_name("teacher.json"), lambda: translate(english, "en", "de"))
    folder.mkdir(exist_ok=True)
    for code, text in (("en", english), ("de", german)):
        (folder / code).write_text("\n".join(text))
    overrides = [
        f"run_dir={folder}",
        f"data.root={data}",
        f"data.train=[{{files: {{en: {folder}/en, de: {folder}/de}}}}]",
    ]
    overrides += ["cluster.device=cpu", "train.precision=fp32"]
    return timed_training(load_extension_config(str(base), str(_STUDENT), overrides))


def lines(data: Path, split: str, language: str) -> list[str]:
    return gzip.decompress((data / f"{split}.{language}.gz").read_bytes()).decode().splitlines()


def translations(data: Path, model: Path, directions: Sequence[str], **options: Any) -> dict[str, list[str]]:
    translator = Translator.load(model, "cpu", "fp32")
    return {d: translator.translate(lines(data, "test", d[:2]), d[:2], d[3:], **options) for d in directions}


def main(data: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    trained, base = folder / "trained/model", folder / "base"

    def row(title: str, name: str, model: Path, directions: Sequence[str], **options: Any) -> dict[str, list[str]]:
        found = once(folder / f"{name}.out.json", lambda: translations(data, model, directions, **options))
        scores = {d: f"{corpus_bleu(each, [lines(data, 'test', d[3:])]).score:.1f}" for d, each in found.items()}
        print(f"| {title} | " + " | ".join(scores.get(d, "") for d in _NEW + _OLD) + " |", flush=True)
        return found

    print(f"The stand-in trained for {once(folder / 'trained.json', lambda: train_stand_in(data, folder)):.0f} s.")
    if not base.exists():
        merge_models([ModelFolder(str(trained))], str(base), {}, ["en", "de", "fr"])
    seconds = once(folder / "grown.json", lambda: add_spanish(data, base, folder / "grown"))
    tuned = once(folder / "tuned.json", lambda: fine_tune(data, trained, folder / "tuned", seconds))
    sizes = [describe(ModelFolder(str(model)))["parameters"] for model in (base, folder / "grown")]
    print(f"Parameters: {sizes[0]:,}, and {sizes[1] - sizes[0]:,} for Spanish.\n\n| | {' | '.join(_NEW + _OLD)} |")
    before = row("The stand-in", "base", base, _OLD)
    after = row(f"add-language, {_STEPS} steps, {seconds:.0f} s", "grown", folder / "grown", _NEW + _OLD)
    row("The same, through English", "pivot", folder / "grown", _NEW[2:], via="en")
    row(f"Fine-tuning, {tuned['steps']} steps, {tuned['seconds']:.0f} s", "tuned", folder / "tuned/run", _NEW + _OLD)
    print(f"The old directions' translations are the same: {all(after[d] == before[d] for d in _OLD)}.")
    seconds = once(folder / "student.json", lambda: add_student(data, base, folder / "student"))
    row(f"The fast decoder, {seconds:.0f} s", "student", folder / "student", ["en:de"], decoder="student")


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(*(Path(name).resolve() for name in sys.argv[1:]))
