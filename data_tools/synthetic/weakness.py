"""Warns of a model that translates too badly for its synthetic data to help."""

from collections.abc import Iterator

from data_tools.synthetic.backtranslation import Recipe
from m2scale.artifacts.card import validation_bleu
from m2scale.errors import listing
from m2scale.languages.direction import Direction

LEAST_BLEU = 5.0  # a rule of thumb: below it, a translation shares little more than frequent words with its reference


def weakness_warnings(model: str, recipe: Recipe) -> list[str]:
    """Judged by the validation BLEU that the model's card records, so a direction without one is not judged."""
    scores, used = validation_bleu(model), sorted(set(_generated_directions(recipe)))
    weak = [f"{pair} ({scores[pair]:.1f})" for pair in used if pair in scores and scores[pair] < LEAST_BLEU]
    if not weak:
        return []
    return [
        f"The model is probably too weak to help: its validation BLEU is under {LEAST_BLEU:.0f} in {listing(weak)}. "
        "The filters do not catch fluent but wrong translations. Train it for longer, use a stronger model, or "
        "generate a zero-shot direction through the hub."
    ]


def _generated_directions(recipe: Recipe) -> Iterator[Direction]:
    """The directions in which the model translates, with both legs of a pivot."""
    via = recipe.generation.via
    for real in {code for pair in recipe.directions for code in pair}:
        for generated in recipe.targets_for(real):
            if via and via not in (real, generated):
                yield from (Direction(real, via), Direction(via, generated))
            else:
                yield Direction(real, generated)
