"""Lets a pack's context encoder change a memory, given whatever else came with its sentences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from m2scale.data.context import Columns
from m2scale.data.sentences import Sentences
from m2scale.model.keys import context_encoder_key
from m2scale.model.network import Network
from m2scale.model.packed import Memory, Packed


@dataclass(frozen=True)
class Context:
    """A batch of source sentences, and their context."""

    base: Network  # the frozen model without the pack, with both languages' modules
    source: str
    target: str
    text: Sentences
    columns: Columns  # by the names of data/context.py
    reference: Sentences | None = None  # only in training
    seeds: np.ndarray | None = None  # likewise

    def column(self, name: str) -> Any:
        """One kind of context for each sentence. It is empty for all of them if the batch has none."""
        return self.columns[name] if name in self.columns else self.text.emptied(np.ones(len(self.text), bool))

    @torch.no_grad()
    def memories(self, language: str, texts: Sequence[Sentences]) -> list[Memory]:
        """Context goes through the bridge too, so that a decoder can use it whatever its language."""
        return self.base.encode([language] * len(texts), texts)


def with_context(network: Network, memory: Memory, context: Context) -> Memory:
    """The memory after the pack's context encoder, if there is one."""
    key = context_encoder_key(network.model_config)
    return network.modules[key](Packed.join([memory]), context) if key else memory
