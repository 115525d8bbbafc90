"""sacreBLEU and chrF for each direction, directly and through the hub."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from sacrebleu.metrics import BLEU, CHRF

from m2scale.decoding.translator import Translator
from m2scale.tasks import Coverage, Pair

# Japanese and Korean are scored by character: their MeCab tokenizers need dictionaries that are not installed.
_TOKENIZERS = dict.fromkeys(("zh", "zho", "cmn", "yue"), "zh") | dict.fromkeys(("ja", "jpn", "ko", "kor"), "char")


@dataclass(frozen=True)
class TestSet:
    """One direction's text."""

    sources: tuple[str, ...]
    references: tuple[str, ...]


def bleu_for(language: str) -> BLEU:
    return BLEU(tokenize=_TOKENIZERS.get(re.split("[-_]", language.lower())[0], "13a"), force=True)


def translate_tests(
    translator: Translator, tests: dict[Pair, TestSet], beam: int, via: str | None = None
) -> Iterator[tuple[Pair, list[str]]]:
    """Directions that share their source text are translated together, so that it is encoded once."""
    targets = defaultdict(list)
    for (source, target), test in tests.items():
        targets[source, test.sources].append(target)
    for (source, lines), wanted in targets.items():
        for target, found in translator.candidates(lines, source, wanted, beam=beam, via=via).items():
            yield (source, target), [best.text for best, *_ in found]


def evaluate(
    translator: Translator, coverage: Coverage, tests: dict[Pair, TestSet], beam: int
) -> tuple[dict[str, Any], dict[Pair, list[str]]]:
    """The scores, and the hypotheses that they come from."""
    hub, supervised = coverage.hubs[0], set(coverage.directions)
    hypotheses = dict(translate_tests(translator, tests, beam))
    pivotable = {pair: test for pair, test in tests.items() if pair not in supervised and hub not in pair}
    pivoted = dict(translate_tests(translator, pivotable, beam, via=hub))
    directions: dict[str, dict[str, Any]] = {}
    for (source, target), test in tests.items():
        bleu, chrf, references = bleu_for(target), CHRF(), [list(test.references)]
        directions[f"{source}:{target}"] = scores = {
            "bleu": bleu.corpus_score(hypotheses[source, target], references).score,
            "chrf": chrf.corpus_score(hypotheses[source, target], references).score,
            "zero_shot": (source, target) not in supervised,
            "bleu_signature": str(bleu.get_signature()),
            "chrf_signature": str(chrf.get_signature()),
        }
        if (source, target) in pivoted:
            scores["pivot_bleu"] = bleu.corpus_score(pivoted[source, target], references).score
    return {"directions": directions} | _means(list(directions.values())) | {"beam": beam}, hypotheses


def _means(scores: list[dict[str, Any]]) -> dict[str, float | None]:
    groups = {
        "supervised_bleu": [score["bleu"] for score in scores if not score["zero_shot"]],
        "zero_shot_bleu": [score["bleu"] for score in scores if score["zero_shot"]],
        "pivot_bleu": [score["pivot_bleu"] for score in scores if "pivot_bleu" in score],
    }
    return {name: fmean(values) if values else None for name, values in groups.items()}
