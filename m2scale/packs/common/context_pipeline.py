"""The text pipeline, for sentences that each come with their context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from m2scale.inference.loaded import LoadedModel
from m2scale.inference.options import DecodeOptions
from m2scale.inference.router import pipeline_arguments
from m2scale.search.stepper import NBest
from m2scale.text.pipeline import Pipeline, Translation
from m2scale.text.source import Sentence, Shown

SentenceContext = Mapping[str, np.ndarray]  # one sentence's, by the names of data/context.py


@dataclass(frozen=True)
class ContextPipeline(Pipeline):
    engine: LoadedModel
    contexts: Mapping[Sentence, SentenceContext] = field(default_factory=dict)

    @classmethod
    def of(cls, model: LoadedModel, source: str, options: DecodeOptions) -> Self:
        options.refuse(f"The {model.folder.model_config.pack_settings.title}", "a pivot", "a wait")
        return cls(*pipeline_arguments(model, source, replace(options, via=None)))

    def translate_in_context(
        self, contexts: Mapping[Sentence, SentenceContext], target: str
    ) -> dict[Sentence, list[Translation]]:
        return replace(self, contexts=contexts).translate_sentences(list(contexts), [target])[target]

    def _search(self, shown: list[Shown], targets: Sequence[str]) -> list[list[NBest]]:
        rows = [self.engine.vocabulary(self.source).encode(each.text) for each in shown]
        contexts = [self.contexts.get(each.sentence, {}) for each in shown]
        return self.engine.search(rows, self.source, targets, self.search, contexts)
