"""sacreBLEU and chrF for each direction, directly and through the hub."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from sacrebleu.metrics import CHRF

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.evaluation.bleu import bleu_for, bootstrap
from m2scale.inference.translator import Translator
from m2scale.languages.coverage import Coverage
from m2scale.languages.direction import Direction
from m2scale.languages.identify import wrong_language_share


@dataclass(frozen=True)
class TestSet:
    """One direction's text."""

    sources: tuple[str, ...]
    references: tuple[str, ...]


Tests = dict[Direction, TestSet]


@dataclass(frozen=True)
class Scoring:
    model: str
    beam: int = 4
    device: str = "auto"
    precision: str = "auto"
    intervals: bool = False
    against: str | None = None  # another model, for a paired bootstrap


def translate_tests(translator: Translator, tests: Tests, beam: int) -> Iterator[tuple[Direction, list[str]]]:
    """Directions that share their source text are translated together, so that it is encoded once."""
    targets = defaultdict(list)
    for (source, target), test in tests.items():
        targets[source, test.sources].append(target)
    for (source, lines), wanted in targets.items():
        for target, found in translator.candidates(lines, source, wanted, beam=beam, split=False).items():
            yield Direction(source, target), [best.text for best, *_ in found]


def _pivot_tests(
    translator: Translator, coverage: Coverage, tests: Tests, beam: int
) -> Iterator[tuple[Direction, list[str]]]:
    """The zero-shot directions, through a hub."""
    in_hub: dict[tuple[str, str, tuple[str, ...]], list[str]] = {}
    for (source, target), test in tests.items():
        if (source, target) not in coverage.directions and (way := coverage.pivot(source, target)):
            if (key := (source, way[0], test.sources)) not in in_hub:
                in_hub[key] = translator.translate(test.sources, source, way[0], beam=beam, split=False)
            yield Direction(source, target), translator.translate(in_hub[key], way[1], target, beam=beam, split=False)


def score_model(scoring: Scoring, tests: Tests) -> tuple[dict[str, dict[str, Any]], dict[Direction, list[str]]]:
    """Each direction's scores, and the hypotheses that they come from."""
    folder = ModelFolder(scoring.model)
    translator, coverage = Translator.load(folder.location, scoring.device, scoring.precision), folder.index.coverage
    hypotheses = dict(translate_tests(translator, tests, scoring.beam))
    pivoted, theirs = dict(_pivot_tests(translator, coverage, tests, scoring.beam)), {}
    if scoring.against:
        other = Translator.load(scoring.against, scoring.device, scoring.precision)
        theirs = dict(translate_tests(other, tests, scoring.beam))
    directions: dict[str, dict[str, Any]] = {}
    for pair, test in tests.items():
        bleu, chrf, references = bleu_for(pair.target), CHRF(), [list(test.references)]
        directions[str(pair)] = scores = {
            "bleu": bleu.corpus_score(hypotheses[pair], references).score,
            "chrf": chrf.corpus_score(hypotheses[pair], references).score,
            "zero_shot": pair not in coverage.directions,
            "bleu_signature": str(bleu.get_signature()),
            "chrf_signature": str(chrf.get_signature()),
            "wrong_language": wrong_language_share(hypotheses[pair], test.references, pair.target),
        }
        if scoring.intervals or scoring.against:
            scores |= bootstrap(hypotheses[pair], theirs.get(pair), test.references, pair.target)
        if pair in pivoted:
            scores["pivot_bleu"] = bleu.corpus_score(pivoted[pair], references).score
    return directions, hypotheses


def means(scores: list[dict[str, Any]]) -> dict[str, float | None]:
    groups = {
        "supervised_bleu": [score["bleu"] for score in scores if not score["zero_shot"]],
        "zero_shot_bleu": [score["bleu"] for score in scores if score["zero_shot"]],
        "pivot_bleu": [score["pivot_bleu"] for score in scores if "pivot_bleu" in score],
        "wrong_language": [score["wrong_language"] for score in scores if score.get("wrong_language") is not None],
    }
    return {name: fmean(values) if values else None for name, values in groups.items()}
