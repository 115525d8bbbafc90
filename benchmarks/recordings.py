"""python -m benchmarks.recordings FILE.tsv MODEL [hf:NAME ...]: speech translation, scored on real recordings.

The file's columns are the recordings, as `cs-speech`, their transcripts and their translations. It scores each
recogniser's cascade, and the model's speech pack if it has one. Scores are means over the target languages.
"""

import json
import random
import time
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import torch
import typer
from sacrebleu import CHRF, corpus_bleu

from m2scale import Translator
from m2scale.artifacts.model_folder import ModelFolder

_SHUFFLES = 20  # a system that beats them all uses its audio, at p < 0.05


def main(file: Path, model: str, recognisers: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    torch.set_num_threads(1)
    header, *rows = (line.split("\t") for line in file.read_text("utf-8").splitlines())
    texts = dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))
    speech = next(name for name in header if name.endswith("-speech"))
    files, spoken = [str(file.parent / name) for name in texts.pop(speech)], speech.removesuffix("-speech")
    chrf = {code: CHRF(references=[lines], lowercase=code == spoken) for code, lines in texts.items()}
    translator, targets = Translator.load(model, "cpu"), [code for code in texts if code != spoken]

    def mean_chrf(written: dict[str, list[str]], order: list[int]) -> float:
        return fmean(chrf[code].corpus_score([written[code][row] for row in order], None).score for code in targets)

    def scores(lines: list[str], source: str, **options: Any) -> dict[str, float]:
        translator.translate([], source, targets[0], **options)  # loads it off the clock
        started, wanted = time.process_time(), list(texts) if lines is files else targets
        found = translator.candidates(lines, source, wanted, **options)
        seconds, order = (time.process_time() - started) / len(lines), list(range(len(lines)))
        written = {spoken: lines} | {code: [best.text for best, *_ in own] for code, own in found.items()}
        # Translating shuffled recordings gives the same lines in that order.
        shuffled = [mean_chrf(written, random.Random(seed).sample(order, len(order))) for seed in range(_SHUFFLES)]
        figures = {
            "transcript_chrf": chrf[spoken].corpus_score(written[spoken], None).score,
            "bleu": fmean(corpus_bleu(written[code], [texts[code]]).score for code in targets),
            "chrf": mean_chrf(written, order),
            "shuffled_chrf": fmean(shuffled),
            "best_shuffled_chrf": max(shuffled),
            "seconds": seconds,
        }
        return {name: round(value, 2) for name, value in figures.items()}

    results = {"true transcripts": scores(texts[spoken], spoken)}
    if speech in ModelFolder(model).spoken:
        results |= {"pack": scores(files, speech), "pack as a cascade": scores(files, speech, via=spoken)}
    print(json.dumps(results | {name: scores(files, spoken, asr=name) for name in recognisers or ()}))


if __name__ == "__main__":
    typer.run(main)
