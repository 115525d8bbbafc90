"""Translates lines, each with its picture."""

from collections.abc import Sequence

from m2scale.config.pack import PICTURE
from m2scale.errors import UserError
from m2scale.inference.loaded import LoadedModel
from m2scale.inference.options import DecodeOptions
from m2scale.media.features import FeatureKind, Features
from m2scale.packs.common.context_pipeline import ContextPipeline, SentenceContext
from m2scale.text.output import Found
from m2scale.text.translation import best_joined

_PICTURES_AT_ONCE = 256


class PictureTranslator:
    def __init__(self, model: LoadedModel, source: str, options: DecodeOptions) -> None:
        self.pipeline, self.pictures = ContextPipeline.of(model, source, options), options.pictures
        self.features = Features(FeatureKind.of(model.folder.model_config.pack_settings), str(model.device))

    def translate(self, lines: Sequence[str], targets: Sequence[str]) -> Found:
        """Each sentence of a line gets the line's picture, if it has one."""
        pipeline, pictures = self.pipeline, [None] * len(lines) if self.pictures is None else self.pictures
        pipeline.require_fit(targets)
        if len(lines) != len(pictures):
            counts = f"{len(lines)} lines but {len(pictures)} pictures"
            raise UserError(f"There are {counts}. A line with none gets a blank.")
        found: Found = {code: [] for code in targets}
        for first in range(0, len(lines), _PICTURES_AT_ONCE):
            names = pictures[first : first + _PICTURES_AT_ONCE]
            distinct = [name for name in dict.fromkeys(names) if name and name.strip()]
            frames = self.features.of(list(map(self.features.read, distinct)))
            known: dict[str | None, SentenceContext] = {n: {PICTURE: f} for n, f in zip(distinct, frames, strict=True)}
            by_line = list(map(pipeline.sentences, lines[first : first + _PICTURES_AT_ONCE]))
            contexts = {each: known.get(name, {}) for name, line in zip(names, by_line, strict=True) for each in line}
            for code, results in found.items():
                done = pipeline.translate_in_context(contexts, code)
                results += [best_joined([done[each] for each in line], pipeline.n_best) for line in by_line]
        return found
