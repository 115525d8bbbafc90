"""python -m benchmarks.markup MODEL FILE [DOMAIN]: what tags cost, and how often they hold the right words.

FILE is JSON Lines with each row's `translation` and its `markup`, both by language. English is the source. The control
translates the pieces between the tags one by one.
"""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from statistics import fmean

from sacrebleu.metrics import CHRF

from data_tools.corpora.lines import read_lines
from m2scale import Translator
from m2scale.evaluation.bleu import bleu_for

_TAG = re.compile(r"(</?(?:b|a|code)\b[^>]*>)")
_PAIR = re.compile(r"<(b|a)\b[^>]*>(.*?)</\1>")
_RIGHT_CHRF = 50

Translate = Callable[[list[str]], list[str]]


def piece_by_piece(translate: Translate, lines: list[str]) -> list[str]:
    cut = [re.split(r"(<code>.*?</code>|</?[ab]\b[^>]*>)", line) for line in lines]
    found = iter(translate([piece for pieces in cut for piece in pieces[::2]]))
    for pieces in cut:
        pieces[::2] = [piece.replace(piece.strip(), next(found), 1) for piece in pieces[::2]]
    return ["".join(pieces) for pieces in cut]


def figures(lines: list[str], sources: list[str], references: list[str], language: str) -> dict[str, float]:
    """A tag holds the right words if they are near to what the same tag holds in the reference."""
    plain, right = [[_TAG.sub("", line) for line in side] for side in (lines, references)], []
    for line, reference in zip(lines, references, strict=True):
        ours, theirs = _PAIR.findall(line), _PAIR.findall(reference)
        for name, wanted in theirs if len(ours) == len(theirs) else []:
            scores = [CHRF().sentence_score(text, [wanted]).score for tag, text in ours if tag == name]
            right.append(max(scores, default=0) >= _RIGHT_CHRF)
    kept = [Counter(_TAG.findall(a)) == Counter(_TAG.findall(b)) for a, b in zip(lines, sources, strict=True)]
    bleu = bleu_for(language).corpus_score(plain[0], [plain[1]]).score
    return {"bleu": bleu, "rows_with_all_tags": fmean(kept), "right_words": fmean(right or [0])}


def main(model: str, file: str, domain: str | None = None) -> None:
    translator, rows = Translator.load(model), [json.loads(line)["markup"] for line in read_lines(file)]
    sources, results = [row["en"] for row in rows], dict[str, list[dict[str, float]]]()
    for target in sorted(set(rows[0]) - {"en"}):
        translate = partial(translator.translate, source="en", target=target, domain=domain)
        variants = {
            "plain text": translate([_TAG.sub("", line) for line in sources]),
            "with tags": translate(sources),
            "piece by piece": piece_by_piece(translate, sources),
        }
        for name, lines in variants.items():
            results.setdefault(name, []).append(figures(lines, sources, [row[target] for row in rows], target))
    print(
        json.dumps(
            {
                name: {key: round(fmean(each[key] for each in runs), 3) for key in runs[0]}
                for name, runs in results.items()
            }
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
