"""Enhanced decoder input (Guo et al. 2019): the copies of a source phrase also get its entry in a phrase table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.data.vocabulary import MASK
from m2scale.model.decoder import DecoderBatch, DecoderLoss
from m2scale.model.packed import Packed
from m2scale.packs.nonautoregressive.fertility import FertilityDecoder
from m2scale.packs.nonautoregressive.phrase_table import PhraseTable, from_rows, look_up

_WITHOUT_TABLE_ONE_IN = 10  # training rows, so that a language with no table can be translated too


@dataclass(frozen=True, eq=False)
class SourcedMemory(Packed):
    """A memory with each sentence's language and tokens."""

    sources: Sequence[tuple[str, list[int]]] = ()

    @classmethod
    def join(cls, parts: Sequence[Any]) -> "SourcedMemory":
        joined = Packed.join(parts)
        return cls(joined.states, joined.layout, [source for part in parts for source in part.sources])


class PhraseTables(nn.Module):
    """Each source language's table is a buffer, `from_CODE`, which takes whatever size is loaded into it."""

    def __init__(self) -> None:
        super().__init__()
        self.by_language: dict[str, PhraseTable] = {}

    def _load_from_state_dict(self, state_dict: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
        for name, rows in state_dict.items():
            if name.startswith(prefix):
                self.register_buffer(name.removeprefix(prefix), rows)
                self.by_language[name.removeprefix(f"{prefix}from_")] = from_rows(rows.numpy())


class PhraseDecoder(FertilityDecoder):
    def __init__(self, model_config: schema.Model, adapter: int) -> None:
        super().__init__(model_config, adapter)
        self.phrases = PhraseTables()

    def training_loss(self, batch: DecoderBatch, seeds: np.ndarray) -> DecoderLoss:
        memory: Any = batch.memory
        hidden = seeds % _WITHOUT_TABLE_ONE_IN == 0
        sources = [("" if hide else code, row) for (code, row), hide in zip(memory.sources, hidden, strict=True)]
        return self.loss(batch._replace(memory=replace(memory, sources=sources)))

    def _input_tokens(self, counts: np.ndarray, lexical: Tensor | None, memory: Any) -> np.ndarray:
        """A translation is stretched or squeezed to fit its phrase's copies."""
        tokens, edges = np.full(counts.sum(), MASK), [0, *counts.cumsum().tolist()]
        for state, (code, row) in zip(memory.layout.starts.tolist(), memory.sources, strict=True):
            for length, translation in look_up(self.phrases.by_language.get(code, {}), row):
                first, end, state = edges[state], edges[state + length], state + length
                if translation:
                    scale = len(translation) / max(1, end - first)
                    tokens[first:end] = [translation[int((copy + 0.5) * scale)] for copy in range(end - first)]
        return tokens
