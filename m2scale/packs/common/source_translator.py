"""Translates from a source-only language, whose input becomes features and not tokens."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import torch

from m2scale.data.sentences import Frames
from m2scale.errors import UserError
from m2scale.inference.loaded import LoadedModel
from m2scale.inference.options import DecodeOptions
from m2scale.media.features import FeatureKind, Features
from m2scale.search.stepper import NBest, require_hypotheses
from m2scale.text.output import Found
from m2scale.text.pipeline import Pipeline
from m2scale.text.pivot import named_pivot
from m2scale.text.translation import Translation, best_joined

_SEGMENTS_AT_ONCE = 256


class SourceTranslator(ABC):
    """The source's pack encodes the input. `model` decodes it, perhaps with another pack's decoder."""

    def __init__(self, model: LoadedModel, source: str, options: DecodeOptions) -> None:
        decoder, self.stored = model.folder.model_config.pack, model.folder.index.packs[source]
        self.model, self.source, self.options, self.search = model, source, options, options.search(decoder)
        options.refuse(source, "a glossary", "a domain", "a wait")
        if decoder and decoder.traits.has_context_encoder:
            raise UserError(f"{source} cannot have the {decoder.title}.")
        if not 1 <= options.n_best <= self.search.beam:
            raise UserError(f"The n-best list takes from 1 to {self.search.beam} entries, the size of the beam.")
        self.source_model = model.source_view(source)
        self.features = Features(FeatureKind.of(self.stored.settings), str(model.device))

    @abstractmethod
    def segments(self, line: str) -> Iterator[Any]:
        """The parts of a line that are translated separately."""

    def frames(self, segments: Sequence[Any]) -> Sequence[Any]:
        """The features of each segment."""
        return segments

    def untranslated(self, line: str) -> str:
        """What a line with no segments becomes."""
        return ""

    def decode(self, memory: Any, targets: Sequence[str]) -> dict[str, list[NBest]]:
        limits = 3 * memory.layout.lengths + 10
        found = {code: self.model.generator(code).generate(memory, limits, self.search) for code in targets}
        return {code: require_hypotheses(each) for code, each in found.items()}

    def translate(self, lines: Sequence[str], targets: Sequence[str]) -> Found:
        """Translates each line's segments and joins them. Only a few segments are in memory at a time."""
        segments = ((row, segment) for row, line in enumerate(lines) for segment in self.segments(line))
        parts: dict[str, list[list[list[Translation]]]] = {code: [[] for _ in lines] for code in targets}
        while chunk := list(islice(segments, _SEGMENTS_AT_ONCE)):
            rows, items = zip(*chunk, strict=True)
            for code, found in self._routed(self.frames(items), targets).items():
                for row, n_best in zip(rows, found, strict=True):
                    parts[code][row].append(n_best[: self.options.n_best])

        def joined(line: str, translated: list[list[Translation]]) -> list[Translation]:
            return best_joined(translated or [[Translation(self.untranslated(line), 0.0)]], self.options.n_best)

        return {code: list(map(joined, lines, by_line)) for code, by_line in parts.items()}

    def _routed(self, frames: Sequence[Any], targets: Sequence[str]) -> Found:
        """Translates directly, or through the pivot that the options name."""
        if not (via := named_pivot(self.options.via)):
            return self._direct(frames, targets)
        found, onward = self._direct(frames, [via]), Pipeline(self.model, via, self.search, n_best=self.options.n_best)
        found |= onward.translate([best.text for best, *_ in found[via]], [code for code in targets if code != via])
        return {code: found[code] for code in targets}

    @torch.inference_mode()
    def _direct(self, frames: Sequence[Any], targets: Sequence[str]) -> Found:
        found: Found = {code: [[] for _ in frames] for code in targets}
        for batch in self.model.batches(frames, self.search.beam):
            network = self.source_model.network(self.source)
            memory = network.module("encoder", self.source).memory(Frames.of([frames[row] for row in batch]), network)
            for code, n_bests in self.decode(memory, targets).items():
                decode = self.model.vocabulary(code).decode
                for row, n_best in zip(batch, n_bests, strict=True):
                    found[code][row] = [Translation(decode(tokens), score) for tokens, score in n_best]
        return found
