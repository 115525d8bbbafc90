"""python -m benchmarks.speech STAMPS/spoken.tsv ENGLISH_FILE MODEL ...: speech packs' speed, and real recordings.

The speed is on one core, from synthetic speech of the English file to German text. The cascade is the first model's.
"""

import json
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
import typer
from sacrebleu import corpus_bleu, corpus_chrf

from benchmarks.ways import compare
from data_tools.corpora.lines import read_lines
from m2scale import Translator
from m2scale.media.audio import MAX_CLIP_SECONDS, RATE, read_samples
from m2scale.media.synthesis import speak

_SPEECH, _TARGETS, _TIMED_LINES = "en-speech", ("de", "fr", "cs"), 64


def main(spoken: Path, english: str, models: list[str], rounds: int = 2) -> None:
    torch.set_num_threads(1)
    header, *rows = (line.split("\t") for line in spoken.read_text("utf-8").splitlines())
    column = dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))
    translators = {name: Translator.load(name, "cpu") for name in models}
    first = translators[models[0]].translate
    variants = {name: partial(translator.translate, source=_SPEECH) for name, translator in translators.items()}
    variants["cascade"] = partial(first, source=_SPEECH, via="en")
    clips = [speak(line, ["en-us+f4"]) for line in list(read_lines(english))[:_TIMED_LINES]]
    seconds = fmean(len(read_samples(clip, MAX_CLIP_SECONDS)) / RATE for clip in clips)
    speeds = compare({name: partial(translate, target="de") for name, translate in variants.items()}, clips, rounds)

    def scores(translate: partial, lines: list[str]) -> dict[str, float]:
        written = [(translate(lines, target=code), [column[code]]) for code in _TARGETS]
        metrics = {"real_bleu": corpus_bleu, "real_chrf": corpus_chrf}
        return {name: round(fmean(metric(*each).score for each in written), 1) for name, metric in metrics.items()}

    figures = {
        name: {"times_real_time": round(speeds[name][1] * seconds)} | scores(translate, column[_SPEECH])
        for name, translate in variants.items()
    }
    print(json.dumps(figures | {"true transcripts": scores(partial(first, source="en"), column["en"])}))


if __name__ == "__main__":
    typer.run(main)
