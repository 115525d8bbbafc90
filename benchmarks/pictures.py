"""python -m benchmarks.pictures MODEL STAMPS/test.tsv: how often each decoder restores a masked noun in German."""

import json
import random
import re
from pathlib import Path

import torch
import typer
from sacrebleu import corpus_bleu

from m2scale import Translator

_GERMAN = {
    "ball": "ball|bäll",
    "bus": r"bus(ses|se)?\b",
    "cake": "kuchen|torte",
    "car": "auto|(?<!last)wagen",
    "cow": "kuh|kühe",
    "flower": "blume|blüte",
    "guitar": "gitarre",
    "hat": r"hut(es)?\b|hüte|mütze",
    "shirt": "hemd|shirt|oberteil",
    "tree": "baum|bäum",
    "truck": "lkw|last(kraft)?wagen|laster|truck",
}


def main(model: str, test_file: Path) -> None:
    torch.set_num_threads(1)
    header, *rows = (line.split("\t") for line in test_file.read_text("utf-8").splitlines())
    column, translator = dict(zip(header, zip(*rows, strict=True), strict=True)), Translator.load(model, "cpu")
    right = [str(test_file.parent / name) for name in column["picture"]]
    shown = {"right": right, "shuffled": random.Random(1).sample(right, len(right)), "none": None}

    def german(source: str, decoder: str | None, pictures: list[str] | None) -> list[str]:
        return translator.translate(column[source], "en", "de", decoder=decoder, pictures=decoder and pictures)

    def restored(lines: list[str]) -> float:
        found = (re.search(_GERMAN[noun], line.lower()) for noun, line in zip(column["noun"], lines, strict=True))
        return round(sum(map(bool, found)) / len(lines), 3)

    figures = {"rows": len(rows), "references": restored(column["de"])}
    for decoder in (None, *translator.decoders):
        accuracy = {name: restored(german("en", decoder, pictures)) for name, pictures in shown.items()}
        bleu = corpus_bleu(german("unmasked", decoder, right), [column["de"]]).score
        figures[decoder or "ordinary"] = accuracy | {"unmasked_bleu": round(bleu, 1)}
    print(json.dumps(figures))


if __name__ == "__main__":
    typer.run(main)
