"""A contrastive loss (InfoNCE): a sentence's memory should be nearer to its translation's than to other rows'.

Without those negative examples, all memories would collapse to one point.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from m2scale.config import schema
from m2scale.languages.direction import Direction
from m2scale.tasks.task import Batch, ForwardPass, Needs, TargetEncoding, Term

if TYPE_CHECKING:
    from torch import Tensor

    from m2scale.model.packed import Memory

_PADDING_SCORE = -1e4  # the score of a sentence that is not there
_MIN_NORM = 0.1  # a block of equal sentences has no direction, and must get no huge gradient


@dataclass(frozen=True)
class Alignment(Term, ABC):
    """Only the other language moves: pulling the hub towards it costs supervised quality."""

    name = "alignment"
    block_rows = 16  # sentences are compared within such blocks

    weight: float
    hub: str

    def needs(self, direction: Direction, model_config: schema.Model) -> Needs:
        return Needs(target_encoding=TargetEncoding.FIXED if direction.target == self.hub else TargetEncoding.LEARNING)

    def loss(self, batch: Batch, forward: ForwardPass) -> "Tensor":
        import torch

        from m2scale.kernels.layout import to_device

        assert forward.target_encoding is not None
        sides = forward.memory, forward.target_encoding
        other, hub = sides if batch.task.target == self.hub else sides[::-1]
        # The last block is filled up with sentences that weigh nothing, and that nothing is compared with.
        tokens = np.pad(batch.target.lengths + 1, (0, -len(batch.target) % self.block_rows))
        weights = to_device(tokens.astype(np.float32).reshape(-1, self.block_rows), other.states.device)
        real = weights > 0
        scores = self.similarities(_Blocks.of(other, real.shape), _Blocks.of(hub, real.shape))
        scores = torch.where(real[:, :, None] & real[:, None], scores, _PADDING_SCORE)
        log_probs = (scores.log_softmax(1) + scores.log_softmax(2)).diagonal(dim1=1, dim2=2)
        return -self.weight / 2 * (log_probs * weights).sum()

    @abstractmethod
    def similarities(self, other: "_Blocks", hub: "_Blocks") -> "Tensor":
        """[blocks, the other language's sentences, the hub's sentences], divided by a temperature."""


class _Blocks(NamedTuple):
    """Memories padded into blocks of `block_rows` sentences."""

    states: "Tensor"  # [blocks, sentences, longest, width]; padding repeats a sentence's first token
    shares: "Tensor"  # [blocks, sentences, longest]: 1 / its sentence's length for a real token, and else 0
    overall: "Tensor"  # the same shape: 1 / its block's tokens for a real token

    @classmethod
    def of(cls, memory: "Memory", shape: tuple[int, ...]) -> "_Blocks":
        from m2scale.kernels.layout import to_device

        layout, device = memory.layout, memory.states.device
        starts, lengths = (
            np.pad(x, (0, shape[0] * shape[1] - len(x))).reshape(*shape, 1) for x in (layout.starts, layout.lengths)
        )
        columns = np.arange(lengths.max())
        real = columns < lengths
        rows = to_device((starts + columns * real).ravel(), device)
        shares = np.stack([real / np.maximum(lengths, 1), real / lengths.sum(1, keepdims=True)]).astype(np.float32)
        return cls(memory.states.index_select(0, rows).float().view(*real.shape, -1), *to_device(shares, device))


class PositionAlignment(Alignment):
    """For memories of one length: the cosine of two sentences, position by position."""

    temperature = 0.2

    def similarities(self, other: _Blocks, hub: _Blocks) -> "Tensor":
        import torch.nn.functional as F

        shares, sides = other.overall.sum(2)[:, None], (other.states.flatten(2), hub.states.detach().flatten(2))
        first, second = (F.normalize(side - shares @ side, dim=2, eps=_MIN_NORM) for side in sides)
        return first @ second.mT / self.temperature


class TokenAlignment(Alignment):
    """For memories of any length: the mean, both ways, of each token's best cosine with the other sentence's tokens."""

    temperature = 0.15

    def similarities(self, other: _Blocks, hub: _Blocks) -> "Tensor":
        import torch.nn.functional as F

        sides = other.states.flatten(1, 2), hub.states.detach().flatten(1, 2)
        # The hub's centre for both, so that an offset between the languages counts as an error.
        centre = hub.overall.flatten(1)[:, None] @ sides[1]
        first, second = (F.normalize(side - centre, dim=2, eps=_MIN_NORM) for side in sides)
        cosines = (first @ second.mT).view(*other.shares.shape, *hub.shares.shape[1:])  # padding changes no maximum
        precision = (cosines.max(4).values * other.shares[..., None]).sum(2)
        recall = (cosines.max(2).values * hub.shares[:, None]).sum(3)
        return (precision + recall) / (2 * self.temperature)
