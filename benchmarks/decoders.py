"""python -m benchmarks.decoders MODEL de=FILE en: the speed of each of a model's decoders, on one core.

It is that of `Translator.translate`, the handling of text included, with 1 and with 64 lines a call.
"""

import json
from functools import partial

import torch
import typer

from benchmarks.ways import Translate, compare
from data_tools.corpora.lines import read_lines
from m2scale import Translator

_LINES = {1: 64, 64: 256}  # that are timed, by the lines in a call


def in_calls(size: int, translate: Translate, lines: list[str]) -> list[str]:
    return [line for first in range(0, len(lines), size) for line in translate(lines[first : first + size])]


def main(model: str, source_file: str, target: str, rounds: int = 3) -> None:
    torch.set_num_threads(1)
    source, file = source_file.split("=", 1)
    translator, lines = Translator.load(model, "cpu"), list(read_lines(file))
    options = {"greedy": {"beam": 1}, "beam 4": {}} | {name: {"decoder": name} for name in translator.decoders}
    figures: dict[str, dict[str, float]] = {name: {} for name in options}
    for size, count in _LINES.items():
        variants: dict[str, Translate] = {
            # Each has a translator of its own, since one keeps only a few decoders loaded.
            name: partial(
                in_calls, size, partial(Translator.load(model, "cpu").translate, source=source, target=target, **option)
            )
            for name, option in options.items()
        }
        speeds = {name: speed for name, (_, speed) in compare(variants, lines[:count], rounds).items()}
        for name, speed in speeds.items():
            figures[name] |= {
                f"lines_per_second/{size}": round(speed, 1),
                f"over_greedy/{size}": round(speed / speeds["greedy"], 2),
            }
    print(json.dumps(figures))


if __name__ == "__main__":
    typer.run(main)
