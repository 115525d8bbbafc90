"""python -m benchmarks.lagging BASE EXTENDED de=FILE en=FILE --plot FILE: BLEU against lag, for each way to wait."""

import json

import torch
import typer
from matplotlib.figure import Figure

from data_tools.corpora.lines import read_lines
from m2scale.evaluation.scoring import Scoring, TestSet, score_model
from m2scale.inference.options import DecodeOptions
from m2scale.languages.direction import Direction

_WORDS, _THRESHOLDS = ("1", "2", "3", "5"), ("adaptive:0.4", "adaptive", "adaptive:0.07", "adaptive:0.03")


def main(base: str, extended: str, source_file: str, target_file: str, plot: str = "lagging.png") -> None:
    torch.set_num_threads(1)
    codes, files = zip(*(each.split("=", 1) for each in (source_file, target_file)), strict=True)
    pair, test = Direction(*codes), TestSet(*(tuple(read_lines(file)) for file in files))

    def point(model: str, wait: str | None) -> tuple[float, float]:
        scores = score_model(Scoring(model, DecodeOptions(beam=1, wait=wait), "cpu"), {pair: test})[0][str(pair)]
        return round(scores.get("average_lagging", 0), 2), round(scores["bleu"], 2)

    policies = {
        "wait-k, unchanged model": (base, _WORDS),
        "wait-k": (extended, _WORDS),
        "adaptive": (extended, _THRESHOLDS),
    }
    curves = {name: {wait: point(model, wait) for wait in waits} for name, (model, waits) in policies.items()}
    _, offline = point(base, None)
    print(json.dumps(curves | {"offline": offline}))
    axes = Figure(figsize=(6, 4), layout="constrained").subplots()
    for name, points in curves.items():
        axes.plot(*zip(*points.values(), strict=True), marker="o", label=name)
    axes.axhline(offline, color="grey", linestyle=":", label="whole sentences, greedy")
    axes.set(xlabel="average lagging, in words", ylabel="BLEU", title=f"{pair.source}→{pair.target}")
    axes.legend()
    axes.figure.savefig(plot, dpi=100)


if __name__ == "__main__":
    typer.run(main)
