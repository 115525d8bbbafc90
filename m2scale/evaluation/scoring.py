"""Each direction's scores: directly, through the hub, and under noise."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import regex
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric

from m2scale import storage
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.pretrained import Pretrained, open_model
from m2scale.data.vocabulary import UNSPACED
from m2scale.errors import UserError
from m2scale.evaluation.bleu import bleu_for, bootstrap
from m2scale.evaluation.kept import kept_shares
from m2scale.evaluation.noise import NOISES
from m2scale.evaluation.significance import mean_interval, paired_test, resampled_bleu
from m2scale.evaluation.terms import term_consistency
from m2scale.inference.options import DecodeOptions
from m2scale.inference.system import ModularSystem, System, load_system
from m2scale.languages.coverage import Coverage
from m2scale.languages.direction import Direction
from m2scale.languages.identify import wrong_language_share
from m2scale.pack_kind import kind_for_option
from m2scale.text.glossary import Glossary
from m2scale.text.pivot import named_pivot, pivot_for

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
Hypotheses = dict[Direction, list[str]]
Pivots = Mapping[Direction, str]  # the language to translate through, for the directions that are not direct
Scored = tuple[dict[str, dict[str, Any]], Hypotheses]  # each direction's scores, and the translations that they rate


@dataclass(frozen=True)
class Scoring:
    """Which model to score, how it translates, and which optional scores to add."""

    model: str
    options: DecodeOptions = field(default_factory=DecodeOptions)
    device: str = "auto"
    precision: str = "auto"
    intervals: bool = False
    against: str | None = None  # another model, for a paired bootstrap
    tokenizer: str | None = None  # sacreBLEU's; by default the one for each target's script
    noise: bool = False
    ter: bool = False  # it takes longer than all the rest

    def variant_digest(self, digest: str, *more: object) -> str:
        """A test set's hash, combined with these options. MLflow runs store it, so its form is fixed."""
        names = "domain", "glossary", "decoder", "wait", "documents"
        fields = (f"{name}={getattr(self.options, name)!r}" for name in names)
        return storage.digest(" ".join(map(str, [digest, f"Manner({', '.join(fields)})", *more])).encode())


def translate_tests(system: System, tests: Tests, beam: int | None, pivots: Pivots | None = None) -> Hypotheses:
    """Translate each direction: through its language in `pivots`, and otherwise directly.

    Directions that share their source text and route are translated together, so that the text is encoded once.
    """
    groups, hypotheses = defaultdict(list), Hypotheses()
    for pair, test in tests.items():
        context = (test.documents, test.pictures) if isinstance(system, ModularSystem) else ()
        groups[pair.source, test.sources, context, (pivots or {}).get(pair)].append(pair.target)
    for (source, lines, context, pivot), targets in groups.items():
        routed = replace(system, via=pivot) if isinstance(system, ModularSystem) else system
        found = routed.translate(lines, source, targets, beam, *context)
        hypotheses |= {Direction(source, target): translations for target, translations in found.items()}
    return hypotheses


def hub_pivots(coverage: Coverage, tests: Tests) -> Pivots:
    """The hub of each zero-shot direction that has one."""
    return {pair: hub for pair in tests if (hub := coverage.pivot_hub(pair))}


def _through_two_hubs(system: System, coverage: Coverage, tests: Tests, beam: int | None) -> Hypotheses:
    """The zero-shot directions whose languages are paired with different variants of the hub, as en-US and en-GB."""
    hypotheses = {}
    for (source, target), test in tests.items():
        hubs = None if (source, target) in coverage.directions else coverage.pivot(source, target)
        if hubs and hubs[0] != hubs[1]:
            in_hub = system.translate(test.sources, source, [hubs[0]], beam)[hubs[0]]
            hypotheses[Direction(source, target)] = system.translate(in_hub, hubs[1], [target], beam)[target]
    return hypotheses


def _chosen_pivots(model: ModelFolder | Pretrained, via: str | None, tests: Tests) -> Pivots:
    """The directions that `via` sends through another language, each with that language."""
    if not isinstance(model, ModelFolder):
        return {}
    return {pair: pivot for pair in tests if (pivot := pivot_for(via, *pair, model.default_pivot))}


def _can_pivot(view: ModelFolder | Pretrained) -> bool:
    """Whether the model, with the chosen domain or decoder, can translate into its hubs and on from them."""
    if not isinstance(view, ModelFolder):
        return False
    return not view.model_config.pack_kind.has_context_encoder and all(map(view.can_generate, view.index.coverage.hubs))


def score_model(scoring: Scoring, tests: Tests) -> Scored:
    """Score each direction by the route that `options.via` gives it. Zero-shot ones also get both routes' BLEU."""
    model, options, beam, baseline = open_model(scoring.model), scoring.options, scoring.options.beam, {}
    coverage = model.coverage if isinstance(model, ModelFolder) else Coverage([], list(tests), [])
    view = model.view(options.domain, options.decoder) if isinstance(model, ModelFolder) else model
    system = load_system(model.location, scoring.device, scoring.precision, options)
    if isinstance(system, ModularSystem):  # refuses options that do not go together
        replace(system, via=options.via).translate([], min(tests).source, [min(tests).target], beam)
    elif named_pivot(options.via):
        raise UserError(f"{model.location} is a teacher, which cannot go through a pivot.")
    direct = translate_tests(system, tests, beam)

    chosen = _chosen_pivots(view, options.via, tests) if options.wait is None else {}
    has_pivots = _can_pivot(view) and options.wait is None
    hubs = hub_pivots(coverage, tests) if has_pivots else {}
    pivoted = translate_tests(system, {pair: tests[pair] for pair in hubs}, beam, hubs)
    if has_pivots and not options.glossary:
        pivoted |= _through_two_hubs(system, coverage, tests, beam)
    elsewhere = {pair: tests[pair] for pair, pivot in chosen.items() if pivot != hubs.get(pair)}
    routed = pivoted | translate_tests(system, elsewhere, beam, chosen)
    hypotheses = {pair: routed[pair] if pair in chosen else direct[pair] for pair in tests}

    if scoring.against:
        other = open_model(scoring.against)
        shared = {pair: test for pair, test in tests.items() if other.has_direction(pair)}
        other_system = load_system(other.location, scoring.device, scoring.precision)
        baseline = translate_tests(other_system, shared, beam, _chosen_pivots(other, options.via, shared))
    noisy = {name: translate_tests(system, _with_noise(tests, name), beam, chosen) for name in NOISES if scoring.noise}
    directions: dict[str, dict[str, Any]] = {}
    for pair, test in tests.items():
        bleu, lines, references = bleu_for(pair.target, scoring.tokenizer), hypotheses[pair], [test.references]
        directions[str(pair)] = scores = _scores(lines, test, pair.target, bleu, scoring)
        if not (isinstance(view, ModelFolder) and pair.source in view.spoken):
            scores["by_length"] = _by_length(lines, test, bleu)
            terms = Glossary(options.glossary or {})
            scores["kept"] = kept_shares(test.sources, lines, terms, (pair.source, pair.target))
        if any(test.documents):
            scores["term_consistency"] = term_consistency(lines, test.references, test.documents)
        scores["zero_shot"], scores["via"] = pair not in coverage.directions, chosen.get(pair)
        scores["direct_bleu"] = bleu.corpus_score(direct[pair], references).score if pair in chosen else scores["bleu"]
        if pair in pivoted:
            scores["pivot_bleu"] = bleu.corpus_score(pivoted[pair], references).score
        if scoring.intervals or scoring.against:
            scores |= bootstrap(lines, baseline.get(pair), test.references, bleu)
        scores["resamples"] = resamples = {"direct": resampled_bleu(direct[pair], test.references, bleu)}
        if pair in baseline:
            ours = resampled_bleu(lines, test.references, bleu) if pair in chosen else resamples["direct"]
            resamples["difference"] = ours - resampled_bleu(baseline[pair], test.references, bleu)
            scores["bleu_difference"] = scores["bleu"] - scores["other_bleu"]
        scores |= kind_for_option(options.pack_option).metrics(lines, test.sources, test.references)
        if noisy:
            uncased = bleu_for(pair.target, scoring.tokenizer, lowercase=True)
            clean = uncased.corpus_score(lines, references).score or math.inf
            scores["noise"] = {n: uncased.corpus_score(h[pair], references).score / clean for n, h in noisy.items()}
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
    """BLEU in bands of source length, in words. In a script with no spaces, two letters count as a word."""
    rows = defaultdict(list)
    for row, source in enumerate(test.sources):
        rows[bisect_left(_BAND_ENDS, len(_UNSPACED_WORD.sub(" x ", source).split()))].append(row)
    bands = {}
    for band, members in sorted(rows.items()):
        outputs, references = [lines[row] for row in members], [test.references[row] for row in members]
        bands[_BANDS[band]] = {"rows": len(members), "bleu": bleu.corpus_score(outputs, [references]).score}
    return bands


def pool_resamples(scores: list[dict[str, Any]], sentences: int) -> dict[str, Any]:
    """Take each direction's `resamples` out of its scores, and return the means' intervals and the overall test."""
    resamples = [score.pop("resamples") for score in scores]
    result: dict[str, Any] = {}
    for name, is_zero_shot in (("supervised_bleu", False), ("zero_shot_bleu", True)):
        own = [each["direct"] for each, s in zip(resamples, scores, strict=True) if s["zero_shot"] == is_zero_shot]
        result[f"{name}_interval"] = mean_interval(own) if own else None
    if differences := [score["bleu_difference"] for score in scores if "bleu_difference" in score]:
        paired = [each["difference"] for each in resamples if "difference" in each]
        result["comparison"] = paired_test(differences, paired, sentences)
    return result


def means(scores: list[dict[str, Any]]) -> dict[str, Any]:
    """Means over the directions. `supervised_bleu` and `zero_shot_bleu` are of direct translation, on any route."""
    groups = {
        "supervised_bleu": [score["direct_bleu"] for score in scores if not score["zero_shot"]],
        "zero_shot_bleu": [score["direct_bleu"] for score in scores if score["zero_shot"]],
        "routed_bleu": [score["bleu"] for score in scores if score["zero_shot"]],
        "pivot_bleu": [score["pivot_bleu"] for score in scores if "pivot_bleu" in score],
        "wrong_language": [score["wrong_language"] for score in scores if score.get("wrong_language") is not None],
    }
    result: dict[str, Any] = {name: fmean(values) if values else None for name, values in groups.items()}
    for name in ("average_lagging", "term_consistency"):
        if values := [score[name] for score in scores if score.get(name) is not None]:
            result[name] = fmean(values)
    for group in ("kept", "noise"):
        shares = [score.get(group, {}) for score in scores]
        names = dict.fromkeys(name for by_name in shares for name in by_name)
        result[group] = {name: fmean(by_name[name] for by_name in shares if name in by_name) for name in names}
    return result
