"""python -m benchmarks.ways MODEL en=FILE de=FILE [--teacher hf:NAME]: one model, run in each way, on one core.

The bare search leaves out all handling of text. Commands are timed from their start, and the rest once loaded.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import typer

from benchmarks.harness import CORES, on_cores
from data_tools.corpora.lines import read_lines
from m2scale import Translator
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.evaluation.bleu import bleu_for
from m2scale.export.folder import export_model
from m2scale.export.runtime import ExportedModel
from m2scale.inference.loaded import LoadedModel
from m2scale.inference.system import load_system
from m2scale.search.beam import Search
from m2scale.text.pipeline import Pipeline

Translate = Callable[[list[str]], list[str]]


def bare_search(model: LoadedModel, source: str, target: str, lines: list[str]) -> list[str]:
    (found,) = model.search(list(map(model.vocabulary(source).encode, lines)), source, [target], Search(4))
    return [model.vocabulary(target).decode(best.tokens) for best, *_ in found]


def exported(model: ExportedModel, source: str, target: str, lines: list[str]) -> list[str]:
    return [best.text for best, *_ in Pipeline(model, source, Search(4)).translate(lines, [target])[target]]


def seconds_to_first_line(command: list[object], line: str) -> float:
    start = time.monotonic()
    subprocess.run(on_cores(1, *command, first=len(CORES) - 1), input=line, text=True, check=True, capture_output=True)
    return time.monotonic() - start


def compare(variants: dict[str, Translate], lines: list[str], rounds: int) -> dict[str, tuple[list[str], float]]:
    """Each variant's translations, and its median lines a second of CPU time."""
    found, speeds = (
        {name: translate(lines[:20]) for name, translate in variants.items()},
        {name: list[float]() for name in variants},
    )
    for _ in range(rounds):
        for name, translate in variants.items():
            start = time.process_time()
            found[name] = translate(lines)
            speeds[name].append(len(lines) / (time.process_time() - start))
    return {name: (found[name], statistics.median(speeds[name])) for name in variants}


def main(model: str, source_file: str, target_file: str, teacher: str | None = None, rounds: int = 3) -> None:
    torch.set_num_threads(1)
    (source, lines), (target, references) = (
        (code, list(read_lines(file))) for code, file in (each.split("=", 1) for each in (source_file, target_file))
    )
    translate = partial(Translator.load(model, "cpu").translate, source=source, target=target)
    folder = ModelFolder(model)
    variants: dict[str, Translate] = {
        "translate": translate,
        "translate --no-respell": partial(translate, respell=False),
        "bare search": partial(bare_search, LoadedModel(folder, "cpu", "fp32", 2), source, target),
    }
    commands: dict[str, list[object]] = {"translate": [sys.executable, "-m", "m2scale", "translate", model]}
    if teacher:
        system = load_system(teacher, "cpu", "fp32")
        variants["teacher"] = lambda lines: system.translate(lines, source, [target], 4)[target]
    with tempfile.TemporaryDirectory() as scratch:
        for precision in ("fp32", "int8"):
            name, out = f"export in {precision}", Path(scratch, precision)
            export_model(folder, [source, target], precision, str(out))
            variants[name] = partial(exported, ExportedModel(out, threads=1), source, target)
            commands[name] = [sys.executable, out / "translate.py"]
        results, figures = compare(variants, lines, rounds), dict[str, dict[str, Any]]()
        for name, (found, speed) in results.items():
            figures[name] = {
                "bleu": round(bleu_for(target).corpus_score(found, [references]).score, 2),
                "equal_lines": statistics.fmean(map(str.__eq__, found, results["translate"][0])),
                "lines_per_second": round(speed, 1),
            }
        for name, command in commands.items():
            times = [seconds_to_first_line([*command, "--from", source, "--to", target], lines[0]) for _ in range(3)]
            figures[name]["seconds_to_first_line"] = round(statistics.median(times), 2)
    print(json.dumps(figures))


if __name__ == "__main__":
    typer.run(main)
