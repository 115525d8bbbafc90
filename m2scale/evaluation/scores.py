"""sacreBLEU and chrF for each direction, directly and through the hub."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from m2scale.decoding.translator import Translator
from m2scale.tasks import Coverage, Pair, plain_language

_CODES = {"zh": ("zh", "zho", "cmn", "yue"), "ja-mecab": ("ja", "jpn"), "ko-mecab": ("ko", "kor")}
_TOKENIZERS = {code: tokenizer for tokenizer, codes in _CODES.items() for code in codes}


@dataclass(frozen=True)
class TestSet:
    """One direction's text."""

    sources: tuple[str, ...]
    references: tuple[str, ...]


def bleu_for(language: str) -> BLEU:
    return BLEU(tokenize=_TOKENIZERS.get(plain_language(language), "13a"), force=True)


def translate_tests(translator: Translator, tests: dict[Pair, TestSet], beam: int) -> Iterator[tuple[Pair, list[str]]]:
    """Directions that share their source text are translated together, so that it is encoded once."""
    targets = defaultdict(list)
    for (source, target), test in tests.items():
        targets[source, test.sources].append(target)
    for (source, lines), wanted in targets.items():
        for target, found in translator.candidates(lines, source, wanted, beam=beam).items():
            yield (source, target), [best.text for best, *_ in found]


def _pivot_tests(
    translator: Translator, coverage: Coverage, tests: dict[Pair, TestSet], beam: int
) -> Iterator[tuple[Pair, list[str]]]:
    """The zero-shot directions, through a hub."""
    in_hub: dict[tuple[str, str, tuple[str, ...]], list[str]] = {}
    for (source, target), test in tests.items():
        if (source, target) not in coverage.directions and (way := coverage.pivot(source, target)):
            if (key := (source, way[0], test.sources)) not in in_hub:
                in_hub[key] = translator.translate(test.sources, source, way[0], beam=beam)
            yield (source, target), translator.translate(in_hub[key], way[1], target, beam=beam)


def evaluate(
    translator: Translator, coverage: Coverage, tests: dict[Pair, TestSet], beam: int, resamples: int = 0
) -> tuple[dict[str, dict[str, Any]], dict[Pair, list[str]]]:
    """Each direction's scores, and the hypotheses that they come from. `resamples` adds confidence intervals."""
    supervised, hypotheses = set(coverage.directions), dict(translate_tests(translator, tests, beam))
    pivoted = dict(_pivot_tests(translator, coverage, tests, beam))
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
        if resamples:
            spread = _resampled_bleu(hypotheses[source, target], test, target, resamples)
            scores["bleu_interval"] = np.percentile(spread, [2.5, 97.5]).tolist()
        if (source, target) in pivoted:
            scores["pivot_bleu"] = bleu.corpus_score(pivoted[source, target], references).score
    return directions, hypotheses


def _resampled_bleu(hypotheses: list[str], test: TestSet, language: str, resamples: int) -> np.ndarray:
    """BLEU on bootstrap samples of the sentences. The seed is fixed, so two systems get the same samples."""
    bleu = bleu_for(language)
    counts = np.array(bleu._extract_corpus_statistics(hypotheses, [list(test.references)]))
    samples = np.random.default_rng(0).integers(len(counts), size=(resamples, len(counts)))
    return np.array([bleu._compute_score_from_stats(counts[rows].sum(0).tolist()).score for rows in samples])


def paired_bootstrap(
    ours: list[str], theirs: list[str], test: TestSet, language: str, resamples: int
) -> dict[str, float]:
    """The other system's BLEU, and the two-sided chance of so large a difference between equal systems."""
    gains = _resampled_bleu(ours, test, language, resamples) - _resampled_bleu(theirs, test, language, resamples)
    against = min((gains <= 0).sum(), (gains >= 0).sum())
    other = bleu_for(language).corpus_score(theirs, [list(test.references)]).score
    return {"other_bleu": other, "p_value": min(1.0, 2 * float(against + 1) / (resamples + 1))}


def means(scores: list[dict[str, Any]]) -> dict[str, float | None]:
    groups = {
        "supervised_bleu": [score["bleu"] for score in scores if not score["zero_shot"]],
        "zero_shot_bleu": [score["bleu"] for score in scores if score["zero_shot"]],
        "pivot_bleu": [score["pivot_bleu"] for score in scores if "pivot_bleu" in score],
        "wrong_language": [score["wrong_language"] for score in scores if score.get("wrong_language") is not None],
    }
    return {name: fmean(values) if values else None for name, values in groups.items()}
