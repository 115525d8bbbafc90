"""Warns of a model that translates too badly for its synthetic data to help."""

import math
from collections.abc import Iterator, Mapping

from data_tools.synthetic.backtranslation import Recipe
from m2scale.artifacts.card import validation_bleu
from m2scale.errors import listing
from m2scale.languages.direction import Direction

LEAST_BLEU = 5.0  # a rule of thumb: below it, a translation shares little more than frequent words with its reference


def weakness_warnings(model: str, recipe: Recipe) -> list[str]:
    """Judged by the validation BLEU that the model's card records."""
    recorded = validation_bleu(model)
    scores = {pair: _score_or_bound(pair, recorded) for pair in sorted(set(_generated_directions(recipe)))}
    weak = [
        f"{pair} ({'' if pair in recorded else 'at most about '}{score:.1f})"
        for pair, score in scores.items()
        if score < LEAST_BLEU
    ]
    if not weak:
        return []
    return [
        f"The model is probably too weak to help: its validation BLEU is under {LEAST_BLEU:.0f} in {listing(weak)}. "
        "The filters do not catch fluent but wrong translations. Train it for longer, use a stronger model, or "
        "generate a zero-shot direction through the hub."
    ]


def _score_or_bound(pair: Direction, scores: Mapping[Direction, float]) -> float:
    """A direction with no score, such as a zero-shot one, is hardly better than its encoder's or decoder's best."""
    encoding = [score for other, score in scores.items() if other.source == pair.source]
    decoding = [score for other, score in scores.items() if other.target == pair.target]
    return scores.get(pair, min(max(encoding, default=math.inf), max(decoding, default=math.inf)))


def _generated_directions(recipe: Recipe) -> Iterator[Direction]:
    """The directions in which the model translates, with both legs of a pivot."""
    via = recipe.generation.via
    for real in {code for pair in recipe.directions for code in pair}:
        for generated in recipe.targets_for(real):
            if via and via not in (real, generated):
                yield from (Direction(real, via), Direction(via, generated))
            else:
                yield Direction(real, generated)
