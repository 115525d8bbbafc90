"""python -m benchmarks.recognisers STAMPS/spoken.tsv MODEL hf:NAME ...: the cascade on real English recordings.

Each recogniser is scored by its transcripts, and by the mean over their translations into the file's other languages.
"""

import json
import time
from pathlib import Path
from statistics import fmean

import torch
import typer
from sacrebleu import CHRF, corpus_bleu, corpus_chrf

from m2scale import Translator


def main(spoken: Path, model: str, recognisers: list[str]) -> None:
    torch.set_num_threads(1)
    header, *rows = (line.split("\t") for line in spoken.read_text("utf-8").splitlines())
    texts = dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))
    files, translator = texts.pop("en-speech"), Translator.load(model, "cpu")
    targets = [code for code in texts if code != "en"]

    def scores(written: dict[str, list[str]]) -> dict[str, float]:
        means = {
            name: fmean(metric(written[code], [texts[code]]).score for code in targets)
            for name, metric in {"bleu": corpus_bleu, "chrf": corpus_chrf}.items()
        }
        means["transcript_chrf"] = CHRF(lowercase=True).corpus_score(written["en"], [texts["en"]]).score
        return {name: round(value, 1) for name, value in means.items()}

    true = {code: translator.translate(texts["en"], "en", code) for code in targets} | {"en": texts["en"]}
    figures = {"true transcripts": scores(true)}
    for name in recognisers:
        translator.translate([], "en", "en", asr=name)  # loads it off the clock
        started = time.process_time()
        found = translator.candidates(files, "en", list(texts), asr=name)
        seconds = (time.process_time() - started) / len(files)
        written = {code: [best.text for best, *_ in own] for code, own in found.items()}
        shifted = {code: own[len(own) // 2 :] + own[: len(own) // 2] for code, own in written.items()}
        figures[name] = scores(written) | {"chrf_of_other_rows": scores(shifted)["chrf"], "seconds": round(seconds, 2)}
    print(json.dumps(figures))


if __name__ == "__main__":
    typer.run(main)
