"""Translates lines, each with its picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from m2scale.config.pack import PICTURE
from m2scale.errors import UserError
from m2scale.media.features import FeatureKind, Features
from m2scale.packs.common.context_pipeline import ContextPipeline
from m2scale.text.output import Found
from m2scale.text.translation import best_joined

_PICTURES_AT_ONCE = 256


@dataclass(frozen=True)
class PictureTranslator:
    pipeline: ContextPipeline
    pictures: Sequence[str | None] | None

    def translate(self, lines: Sequence[str], targets: Sequence[str]) -> Found:
        """Each sentence of a line gets the line's picture, if it has one."""
        pipeline, pictures = self.pipeline, [None] * len(lines) if self.pictures is None else self.pictures
        pipeline.require_fit(targets)
        if len(lines) != len(pictures):
            raise UserError(
                f"There are {len(lines)} lines but {len(pictures)} pictures. A line with none gets a blank."
            )
        found: Found = {code: [] for code in targets}
        features = Features(FeatureKind.of(pipeline.engine.folder.model_config.pack), str(pipeline.engine.device))
        for first in range(0, len(lines), _PICTURES_AT_ONCE):
            names = pictures[first : first + _PICTURES_AT_ONCE]
            distinct = [name for name in dict.fromkeys(names) if name and name.strip()]
            frames = features.of(list(map(features.read, distinct)))
            by_name: dict[Any, Any] = {name: {PICTURE: each} for name, each in zip(distinct, frames, strict=True)}
            by_line = list(map(pipeline.sentences, lines[first : first + _PICTURES_AT_ONCE]))
            contexts = {each: by_name.get(name, {}) for name, line in zip(names, by_line, strict=True) for each in line}
            for code, results in found.items():
                done = pipeline.translate_in_context(contexts, code)
                results += [best_joined([done[each] for each in line], pipeline.n_best) for line in by_line]
        return found
