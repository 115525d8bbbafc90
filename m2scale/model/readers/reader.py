"""What a reader is given, and what it gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.kernels.layout import Layout
from m2scale.kernels.linear import Linear
from m2scale.model.layers import CrossAttention
from m2scale.model.packed import Memory, Packed

if TYPE_CHECKING:
    from m2scale.model.network import Network


@dataclass(frozen=True)
class Around:
    """Some sentences, with their surroundings."""

    ordinary: "Network"  # the frozen model, with both languages' modules
    source: str
    target: str
    text: Sentences
    sides: Mapping[str, Sentences]  # by the names of data/surroundings.py
    reference: Sentences | None = None  # only in training, as the seeds are
    seeds: np.ndarray | None = None

    def side(self, name: str) -> Sentences:
        return self.sides[name] if name in self.sides else self.text.emptied(np.ones(len(self.text), bool))

    @torch.no_grad()
    def memories(self, language: str, texts: Sequence[Sentences]) -> list[Memory]:
        """Context crosses the bridge too, and so a decoder reads it from any language."""
        return self.ordinary.encode([language] * len(texts), texts)


class BothKeys(NamedTuple):
    own: Layout
    aside: Layout

    def select(self, sentences: np.ndarray) -> "BothKeys":
        return BothKeys(self.own.select(sentences), self.aside.select(sentences))


@dataclass(frozen=True, eq=False)
class Accompanied(Packed):
    """A memory with more rows for each sentence, which the pack's decoder attends to by themselves."""

    aside: Packed

    @classmethod
    def join(cls, parts: Sequence[Any]) -> "Accompanied":
        whole = Packed.join(parts)
        return cls(whole.states, whole.layout, Packed.join([part.aside for part in parts]))

    @property
    def keys(self) -> BothKeys:
        return BothKeys(self.layout, self.aside.layout)


@dataclass(frozen=True, eq=False)
class Judged(Packed):
    """A memory with a loss of the reader's own."""

    losses: Tensor  # [sentences]

    @classmethod
    def join(cls, parts: Sequence[Packed]) -> Packed:
        return Packed.join(parts)


class GatedAttention(nn.Module):
    """Mixes each state with what it finds in other rows. The gate starts almost shut."""

    def __init__(self, shape: schema.Model) -> None:
        super().__init__()
        self.attention, self.gate = CrossAttention(shape), Linear(2 * shape.width, shape.width)
        nn.init.zeros_(self.gate.weight)
        nn.init.constant_(self.gate.bias, -2)

    def forward(self, x: Tensor, layout: Layout, key_value: Tensor, keys: Layout) -> Tensor:
        found = self.attention(x, layout, key_value, keys)
        return x.lerp(found, self.gate(torch.cat([x, found], 1)).sigmoid())
