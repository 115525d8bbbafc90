"""A contrastive loss (InfoNCE): a sentence's memory should be nearer to its translation's than to other rows'.

Without those negative examples, all memories would collapse to one point.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from m2scale.config import schema
from m2scale.languages.direction import Direction
from m2scale.tasks.task import Batch, ForwardPass, Needs, TargetEncoding, Term

if TYPE_CHECKING:
    from torch import Tensor

    from m2scale.model.packed import Memory, Packed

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

    def losses(self, batches: Sequence[Batch], forwards: Sequence[ForwardPass]) -> "Sequence[Tensor]":
        import torch

        from m2scale.kernels.layout import Layout, to_device

        sides = [
            (each.memory, each.target_encoding)[:: 1 if batch.task.target == self.hub else -1]
            for batch, each in zip(batches, forwards, strict=True)
        ]
        other, hub = (self._in_blocks(side) for side in zip(*sides, strict=True))
        tokens = [self._whole_blocks(batch.target.lengths + 1) for batch in batches]
        weights = to_device(np.concatenate(tokens, dtype=np.float32).reshape(-1, self.block_rows), other.states.device)
        real = weights > 0
        scores = torch.where(real[:, :, None] & real[:, None], self.similarities(other, hub), _PADDING_SCORE)
        log_probs = (scores.log_softmax(1) + scores.log_softmax(2)).diagonal(dim1=1, dim2=2)
        by_batch = Layout.of(np.array(list(map(len, tokens))))
        return (-self.weight / 2 * by_batch.sums((log_probs * weights).flatten())).unbind()

    @abstractmethod
    def similarities(self, other: "Packed", hub: "Packed") -> "Tensor":
        """[blocks, the other language's sentences, the hub's sentences], divided by a temperature."""

    def _whole_blocks(self, lengths: np.ndarray) -> np.ndarray:
        """Fills up a batch's last block with empty sentences, which weigh nothing and are compared with nothing."""
        return np.concatenate([lengths, np.zeros(-len(lengths) % self.block_rows, lengths.dtype)])

    def _in_blocks(self, memories: "Sequence[Memory]") -> "Packed":
        import torch

        from m2scale.kernels.layout import Layout
        from m2scale.model.packed import Packed

        lengths = np.concatenate([self._whole_blocks(memory.layout.lengths) for memory in memories])
        return Packed(torch.cat([memory.real_states() for memory in memories]), Layout.of(lengths))


class PositionAlignment(Alignment):
    """For memories of one length: the cosine of two sentences, position by position."""

    temperature = 0.2

    def similarities(self, other: "Packed", hub: "Packed") -> "Tensor":
        import torch.nn.functional as F

        from m2scale.kernels.layout import to_device

        real, device = other.layout.lengths.reshape(-1, self.block_rows) > 0, other.states.device
        rows = to_device(real.cumsum() - 1, device)  # an empty sentence repeats the one before
        shares = to_device((real / real.sum(1, keepdims=True)).astype(np.float32), device)[:, None]
        sides = (
            side.view(int(real.sum()), -1).index_select(0, rows).float().view(*real.shape, -1)
            for side in (other.states, hub.states.detach())
        )
        first, second = (F.normalize(side - shares @ side, dim=2, eps=_MIN_NORM) for side in sides)
        return first @ second.mT / self.temperature


class TokenAlignment(Alignment):
    """For memories of any length: the mean, both ways, of each token's best cosine with the other sentence's tokens."""

    temperature = 0.15

    def similarities(self, other: "Packed", hub: "Packed") -> "Tensor":
        import torch.nn.functional as F

        from m2scale.kernels import kernels_for
        from m2scale.kernels.layout import Layout, to_device
        from m2scale.model.packed import Packed

        x, y = other.states, hub.states.detach()
        blocks = [Layout.of(side.layout.lengths.reshape(-1, self.block_rows).sum(1)) for side in (other, hub)]
        # The hub's centre for both, so that an offset between the languages counts as an error.
        centres = Packed(y, blocks[1]).means()
        first, second = (
            F.normalize(side - centres.index_select(0, to_device(own.row_ids(), x.device)), eps=_MIN_NORM).to(x.dtype)
            for side, own in zip((x, y), blocks, strict=True)
        )
        matches = kernels_for(x).best_matches(first, second, other.layout, hub.layout, self.block_rows)
        return matches / (2 * self.temperature)
