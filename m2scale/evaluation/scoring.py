"""Each direction's scores: directly, through the hub, and under noise."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import regex
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.pretrained import open_model
from m2scale.data.vocabulary import UNSPACED
from m2scale.evaluation.bleu import bleu_for, bootstrap
from m2scale.evaluation.kept import kept_shares
from m2scale.evaluation.lagging import lagging
from m2scale.evaluation.noise import NOISES
from m2scale.evaluation.terms import term_consistency
from m2scale.inference.system import Manner, OwnSystem, System, load_system
from m2scale.languages.coverage import Coverage
from m2scale.languages.direction import Direction
from m2scale.languages.identify import wrong_language_share
from m2scale.text.glossary import Glossary

_BAND_ENDS, _BANDS = (10, 20, 40), ("1-10", "11-20", "21-40", "41+")
_UNSPACED_WORD = regex.compile(rf"[{UNSPACED}]{{1,2}}")


@dataclass(frozen=True)
class TestSet:
    """One direction's text."""

    sources: tuple[str, ...]
    references: tuple[str, ...]
    documents: tuple[str | None, ...] = ()  # of each row, if it has one
    pictures: tuple[str, ...] = ()


Tests = dict[Direction, TestSet]
Scored = tuple[dict[str, dict[str, Any]], dict[Direction, list[str]]]  # each direction's scores, and its hypotheses


@dataclass(frozen=True)
class Scoring:
    model: str
    beam: int | None = None
    device: str = "auto"
    precision: str = "auto"
    intervals: bool = False
    against: str | None = None  # another model, for a paired bootstrap
    manner: Manner = field(default_factory=Manner)
    tokenizer: str | None = None  # sacreBLEU's; by default the one for each target's script
    noise: bool = False
    ter: bool = False  # it takes longer than all the rest


def translate_tests(system: System, tests: Tests, beam: int | None) -> dict[Direction, list[str]]:
    """Directions that share their source text are translated together, so that it is encoded once."""
    targets = defaultdict(list)
    for (source, target), test in tests.items():
        targets[source, test.sources, (test.documents, test.pictures) if isinstance(system, OwnSystem) else ()].append(
            target
        )
    return {
        Direction(source, target): found
        for (source, lines, surroundings), wanted in targets.items()
        for target, found in system.translate(lines, source, wanted, beam, *surroundings).items()
    }


def _pivot_tests(
    system: System, coverage: Coverage, tests: Tests, beam: int | None
) -> Iterator[tuple[Direction, list[str]]]:
    """The zero-shot directions, through a hub."""
    in_hub: dict[tuple[str, str, tuple[str, ...]], list[str]] = {}
    for (source, target), test in tests.items():
        if (source, target) not in coverage.directions and (way := coverage.pivot(source, target)):
            if (key := (source, way[0], test.sources)) not in in_hub:
                in_hub[key] = system.translate(test.sources, source, [way[0]], beam)[way[0]]
            yield Direction(source, target), system.translate(in_hub[key], way[1], [target], beam)[target]


def score_model(scoring: Scoring, tests: Tests) -> Scored:
    model, beam, theirs = open_model(scoring.model), scoring.beam, {}
    coverage = model.coverage if isinstance(model, ModelFolder) else Coverage([], list(tests), [])
    system = load_system(model.location, scoring.device, scoring.precision, scoring.manner)
    speeches = {}
    if isinstance(system, OwnSystem) and scoring.manner.wait is not None:
        system.translate([], min(tests).source, [], beam)  # refuses what waiting cannot have
        speeches = {pair: system.interpret(test.sources, *pair) for pair, test in tests.items()}
    hypotheses = {pair: ["".join(each.words) for each in own] for pair, own in speeches.items()}
    hypotheses = hypotheses or translate_tests(system, tests, beam)
    view = model.view(decoder=scoring.manner.decoder) if isinstance(model, ModelFolder) else None
    is_surrounded = view and view.index.shape.pack and view.index.shape.pack.has_reader
    pivots = (
        not (scoring.manner.glossary or speeches or is_surrounded) and view and all(map(view.writes, coverage.hubs))
    )
    pivoted = dict(_pivot_tests(system, coverage, tests, beam)) if pivots else {}
    if scoring.against:
        other = open_model(scoring.against)
        shared = {pair: test for pair, test in tests.items() if other.has_direction(pair)}
        theirs = translate_tests(load_system(other.location, scoring.device, scoring.precision), shared, beam)
    noisy = {name: translate_tests(system, _with_noise(tests, name), beam) for name in NOISES if scoring.noise}
    directions: dict[str, dict[str, Any]] = {}
    for pair, test in tests.items():
        bleu, lines, references = bleu_for(pair.target, scoring.tokenizer), hypotheses[pair], [test.references]
        directions[str(pair)] = scores = _scores(lines, test, pair.target, bleu, scoring)
        if not (view and pair.source in view.spoken):
            scores["by_length"] = _by_length(lines, test, bleu)
            terms = Glossary(scoring.manner.glossary or {})
            scores["kept"] = kept_shares(test.sources, lines, terms, (pair.source, pair.target))
        if any(test.documents):
            scores["term_consistency"] = term_consistency(lines, test.references, test.documents)
        scores["zero_shot"] = pair not in coverage.directions
        if scoring.intervals or scoring.against:
            scores |= bootstrap(lines, theirs.get(pair), test.references, bleu)
        if speeches:
            scores |= lagging(speeches[pair], test.sources, test.references)
        if pair in pivoted:
            scores["pivot_bleu"] = bleu.corpus_score(pivoted[pair], references).score
        if noisy:
            blind = bleu_for(pair.target, scoring.tokenizer, case_blind=True)
            clean = blind.corpus_score(lines, references).score or math.inf
            scores["noise"] = {n: blind.corpus_score(own[pair], references).score / clean for n, own in noisy.items()}
    return directions, hypotheses


def _with_noise(tests: Tests, name: str) -> Tests:
    return {pair: replace(test, sources=tuple(NOISES[name](test.sources, pair.source))) for pair, test in tests.items()}


def _scores(lines: list[str], test: TestSet, language: str, bleu: BLEU, scoring: Scoring) -> dict[str, Any]:
    metrics: dict[str, Metric] = {"bleu": bleu, "chrf": CHRF(), "chrf++": CHRF(word_order=2)}
    if scoring.ter:
        is_unspaced = bleu_for(language).tokenizer_signature != "13a"
        metrics["ter"] = TER(normalized=is_unspaced, asian_support=is_unspaced)
    scores: dict[str, Any] = {name: each.corpus_score(lines, [test.references]).score for name, each in metrics.items()}
    return scores | {
        **{f"{name}_signature": str(each.get_signature()) for name, each in metrics.items()},
        "wrong_language": wrong_language_share(lines, test.references, language),
        "by_length": {},
        "kept": {},
    }


def _by_length(lines: list[str], test: TestSet, bleu: BLEU) -> dict[str, dict[str, float]]:
    """By the source's words. A script with no spaces has one for every two letters."""
    rows = defaultdict(list)
    for row, source in enumerate(test.sources):
        rows[bisect_left(_BAND_ENDS, len(_UNSPACED_WORD.sub(" x ", source).split()))].append(row)
    return {
        _BANDS[band]: {
            "rows": len(own),
            "bleu": bleu.corpus_score([lines[row] for row in own], [[test.references[row] for row in own]]).score,
        }
        for band, own in sorted(rows.items())
    }


def means(scores: list[dict[str, Any]]) -> dict[str, Any]:
    groups = {
        "supervised_bleu": [score["bleu"] for score in scores if not score["zero_shot"]],
        "zero_shot_bleu": [score["bleu"] for score in scores if score["zero_shot"]],
        "pivot_bleu": [score["pivot_bleu"] for score in scores if "pivot_bleu" in score],
        "wrong_language": [score["wrong_language"] for score in scores if score.get("wrong_language") is not None],
    }
    result: dict[str, Any] = {name: fmean(values) if values else None for name, values in groups.items()}
    for name in ("average_lagging", "term_consistency"):
        if values := [score[name] for score in scores if score.get(name) is not None]:
            result[name] = fmean(values)
    for group in ("kept", "noise"):
        shares = [score.get(group, {}) for score in scores]
        names = dict.fromkeys(name for own in shares for name in own)
        result[group] = {name: fmean(own[name] for own in shares if name in own) for name in names}
    return result
