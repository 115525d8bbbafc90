"""The text pipeline, for sentences that bring their surroundings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from m2scale.config.pack import PICTURE
from m2scale.errors import UserError
from m2scale.media.features import FeatureKind, Features
from m2scale.search.stepper import Hypothesis
from m2scale.text.pipeline import Pipeline, Translation, best_joined
from m2scale.text.source import Sentence, Shown

Surroundings = Mapping[str, np.ndarray]  # one sentence's, by the names of data/surroundings.py

_PICTURES_AT_ONCE = 256


@dataclass(frozen=True)
class SurroundedPipeline(Pipeline):
    engine: Any  # a LoadedModel
    surroundings: Mapping[Sentence, Surroundings] = field(default_factory=dict)

    def among(self, surroundings: Mapping[Sentence, Surroundings], target: str) -> dict[Sentence, list[Translation]]:
        return replace(self, surroundings=surroundings).translate_sentences(list(surroundings), [target])[target]

    def _search(self, shown: list[Shown], targets: Sequence[str]) -> list[list[list[Hypothesis]]]:
        rows = [self.engine.vocabulary(self.source).encode(each.text) for each in shown]
        sides = [self.surroundings.get(each.sentence, {}) for each in shown]
        return self.engine.search(rows, self.source, targets, self.search, sides)


def with_pictures(
    pipeline: SurroundedPipeline, lines: Sequence[str], pictures: Sequence[str | None], targets: Sequence[str]
) -> dict[str, list[list[Translation]]]:
    """Each sentence of a line sees the line's picture, if it has one."""
    if len(lines) != len(pictures):
        raise UserError(f"There are {len(lines)} lines but {len(pictures)} pictures. A line with none gets a blank.")
    model, found = pipeline.engine, {code: list[list[Translation]]() for code in targets}
    features = Features(FeatureKind.of(model.folder.index.shape.pack), str(model.device))
    for first in range(0, len(lines), _PICTURES_AT_ONCE):
        names = pictures[first : first + _PICTURES_AT_ONCE]
        named = [name for name in dict.fromkeys(names) if name and name.strip()]
        seen: dict[Any, Surroundings] = {
            name: {PICTURE: own} for name, own in zip(named, features.of(list(map(features.read, named))), strict=True)
        }
        by_line = list(map(pipeline.sentences, lines[first : first + _PICTURES_AT_ONCE]))
        surroundings = {each: seen.get(name, {}) for name, own in zip(names, by_line, strict=True) for each in own}
        for code, results in found.items():
            done = pipeline.among(surroundings, code)
            results += [best_joined([done[each] for each in own], pipeline.n_best) for own in by_line]
    return found
