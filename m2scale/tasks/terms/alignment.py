"""InfoNCE: each sentence's memory should be nearer to its translation's than to its neighbours'.

With no neighbours to push away, the space collapses.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from m2scale.config import schema
from m2scale.languages.direction import Direction
from m2scale.tasks.task import Batch, Forward, Mirror, Needs, Term

if TYPE_CHECKING:
    from torch import Tensor

_TEMPERATURE = 0.2
_LEAST_NORM = 0.1  # a block of equal sentences has no direction, and must get no huge gradient


@dataclass(frozen=True)
class Alignment(Term):
    """Only the other language moves: pulling the hub towards it costs supervised quality."""

    name = "alignment"
    block_rows = 16  # sentences are compared within such blocks

    weight: float
    hub: str

    def needs(self, direction: Direction, shape: schema.Model) -> Needs:
        return Needs(mirror=Mirror.FIXED if direction.target == self.hub else Mirror.LEARNING)

    def loss(self, batch: Batch, seen: Forward) -> "Tensor":
        import torch
        import torch.nn.functional as F

        assert seen.mirror is not None
        memories = (seen.memory, seen.mirror) if batch.task.target == self.hub else (seen.mirror, seen.memory)
        ours, theirs = (memory.real_states().float().reshape(len(batch.target), -1) for memory in memories)
        tokens = torch.from_numpy(batch.target.lengths + 1).float().to(ours.device, non_blocking=True)
        totals = []
        for *sides, weight in zip(
            *(rows.split(self.block_rows) for rows in (ours, theirs.detach(), tokens)), strict=True
        ):
            first, second = (F.normalize(side - side.mean(0), dim=1, eps=_LEAST_NORM) for side in sides)
            similarity = first @ second.T / _TEMPERATURE
            totals.append(-(similarity.log_softmax(0).diag() + similarity.log_softmax(1).diag()) @ weight / 2)
        return self.weight * torch.stack(totals).sum()
