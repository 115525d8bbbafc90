"""Sentences as the rows of one matrix, with no padding between them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from m2scale.kernels.layout import Layout, filled, to_device


@dataclass(frozen=True, eq=False)
class Packed:
    states: Tensor  # [rows, width]; rows past the last sentence are filler
    layout: Layout

    @classmethod
    def join(cls, parts: Sequence["Packed"]) -> "Packed":
        """Stacks batches into one, so that they run through a shared module together."""
        layout = Layout.of(np.concatenate([part.layout.lengths for part in parts]))
        first = parts[0].states
        if len(parts) == 1 and len(first) == filled(layout.tokens):
            return parts[0]
        filler = first.new_zeros(filled(layout.tokens) - layout.tokens, first.shape[1])
        return cls(torch.cat([*(part.real_states() for part in parts), filler]), layout)

    @classmethod
    def concatenate(cls, parts: Sequence["Packed"]) -> "Packed":
        """Concatenates the parts sentence by sentence: its rows of the first part, then of the second, and so on."""
        joined = cls.join(parts)
        order = np.arange(len(joined.layout)).reshape(len(parts), -1).T
        return joined.take(joined.layout.select(order.ravel()).rows(), joined.layout.lengths[order].sum(1))

    @property
    def keys(self) -> Any:
        """Where each sentence's keys lie, for a decoder. A search narrows it with `select`."""
        return self.layout

    def to(self, device: torch.device) -> Self:
        """A copy that holds no tensor of another device, not even in its layout's caches."""
        return replace(self, states=self.states.to(device), layout=Layout(self.layout.starts, self.layout.lengths))

    def take(self, rows: np.ndarray, lengths: np.ndarray) -> "Packed":
        """Gathers these rows into new sentences of these lengths."""
        indices = to_device(np.pad(rows, (0, filled(len(rows)) - len(rows))), self.states.device)
        return Packed(self.states.index_select(0, indices), Layout.of(lengths))

    def select(self, sentences: np.ndarray) -> "Packed":
        chosen = self.layout.select(sentences)
        return self.take(chosen.rows(), chosen.lengths)

    def repeated(self, counts: np.ndarray) -> "Packed":
        """Repeats each token's row as often as its count says."""
        return self.take(np.repeat(self.layout.rows(), counts), np.add.reduceat(counts, self.layout.starts))

    def last_states(self) -> Tensor:
        """Each sentence's last state, followed by filler rows."""
        return self.take(self.layout.starts + self.layout.lengths - 1, np.ones(len(self.layout))).states

    def split(self, sentence_counts: Sequence[int]) -> list["Packed"]:
        if len(sentence_counts) == 1:
            return [self]
        layouts = [Layout.of(part) for part in np.split(self.layout.lengths, np.cumsum(sentence_counts)[:-1])]
        rows = [layout.tokens for layout in layouts]
        return list(map(Packed, self.states.split([*rows, len(self.states) - sum(rows)]), layouts))

    def zero_filled(self) -> Tensor:
        """The real states, then rows of zeros up to one of the few sizes that kernels are compiled for."""
        return F.pad(self.real_states(), (0, 0, 0, filled(self.layout.tokens) - self.layout.tokens))

    def means(self) -> Tensor:
        """Each sentence's mean state: [sentences, width], in fp32."""
        lengths = to_device(self.layout.lengths, self.states.device)
        return self.layout.sums(self.states.float()) / lengths[:, None]

    def real_states(self) -> Tensor:
        """The states without the filler rows."""
        return self.states if len(self.states) == self.layout.tokens else self.states[: self.layout.tokens]


Memory = Packed  # what the bridge gives and a decoder attends to
