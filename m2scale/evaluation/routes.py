"""Compares the two routes of a zero-shot direction on validation text: direct, and through the hub."""

from typing import cast

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.model_index import Route
from m2scale.evaluation.bleu import bleu_for, bootstrap
from m2scale.evaluation.scoring import Scoring, Tests, hub_pivots, translate_tests
from m2scale.evaluation.significance import FEWEST_SENTENCES, SIGNIFICANCE
from m2scale.inference.system import load_system


def compare_routes(scoring: Scoring, tests: Tests) -> dict[str, Route]:
    """The route of each direction. All of them must be zero-shot, and have a hub to pivot through."""
    hubs = hub_pivots(ModelFolder(scoring.model).index.coverage, tests)
    system = load_system(scoring.model, scoring.device, scoring.precision)
    direct, pivoted = (translate_tests(system, tests, scoring.options.beam, pivots) for pivots in ({}, hubs))
    return {
        str(pair): choose_route(direct[pair], pivoted[pair], test.references, pair.target, hubs[pair])
        for pair, test in tests.items()
    }


def choose_route(direct: list[str], pivoted: list[str], references: tuple[str, ...], target: str, hub: str) -> Route:
    """The pivot takes twice the time, so it is chosen only if a paired bootstrap finds its BLEU higher."""
    bleu = bleu_for(target)
    direct_bleu, pivot_bleu = (bleu.corpus_score(lines, [references]).score for lines in (direct, pivoted))
    p_value = None
    if pivot_bleu > direct_bleu and len(references) >= FEWEST_SENTENCES:
        p_value = float(cast(float, bootstrap(direct, pivoted, references, bleu)["p_value"]))
    return Route(
        via=hub if p_value is not None and p_value < SIGNIFICANCE else None,
        hub=hub,
        direct_bleu=round(direct_bleu, 2),
        pivot_bleu=round(pivot_bleu, 2),
        p_value=p_value,
        sentences=len(references),
    )
