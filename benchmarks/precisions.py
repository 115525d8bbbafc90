"""python -m benchmarks.precisions MODEL LANG=FILE LANG=FILE ...: fp32 beside int8, with and without text handling.

It translates every direction among the line-aligned files, directly, with beam 4 on one core.
"""

import statistics
from functools import partial
from itertools import permutations

import torch
import typer

from benchmarks.ways import bare_search, compare
from data_tools.corpora.lines import read_lines
from m2scale import Translator
from m2scale.evaluation.bleu import bleu_for


def main(model: str, files: list[str], rounds: int = 3) -> None:
    torch.set_num_threads(1)
    texts = {code: list(read_lines(file)) for code, file in (each.split("=", 1) for each in files)}
    translators = {precision: Translator.load(model, "cpu", precision) for precision in ("fp32", "int8")}
    rows = {}
    for source, target in permutations(texts, 2):
        variants = {}
        for precision, translator in translators.items():
            variants[precision] = partial(translator.translate, source=source, target=target, via="none")
            variants[f"bare {precision}"] = partial(bare_search, translator.router.model, source, target)
        results = compare(variants, texts[source], rounds)
        row = rows[f"{source}:{target}"] = {}
        for precision in translators:
            found, speed = results[precision]
            row[f"{precision} BLEU"] = bleu_for(target).corpus_score(found, [texts[target]]).score
            row[f"{precision} lines/s"] = speed
            row[f"{precision} text handling %"] = 100 * (1 - speed / results[f"bare {precision}"][1])
        row["equal lines %"] = 100 * statistics.fmean(map(str.__eq__, results["fp32"][0], results["int8"][0]))
    rows["mean"] = {name: statistics.fmean(each[name] for each in rows.values()) for name in row}
    print("direction", *row, sep="\t")
    for direction, figures in rows.items():
        print(direction, *(f"{figure:.2f}" for figure in figures.values()), sep="\t")


if __name__ == "__main__":
    typer.run(main)
