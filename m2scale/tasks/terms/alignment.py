"""InfoNCE: each sentence's memory should be nearer to its translation's than to its neighbours'.

With no neighbours to push away, the space collapses.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from m2scale.config import schema
from m2scale.languages.direction import Direction
from m2scale.tasks.task import Batch, Forward, Mirror, Needs, Term

if TYPE_CHECKING:
    from torch import Tensor

    from m2scale.model.packed import Memory

_LEAST_NORM = 0.1  # a block of equal sentences has no direction, and must get no huge gradient


@dataclass(frozen=True)
class Alignment(Term, ABC):
    """Only the other language moves: pulling the hub towards it costs supervised quality."""

    name = "alignment"
    block_rows = 16  # sentences are compared within such blocks

    weight: float
    hub: str

    def needs(self, direction: Direction, shape: schema.Model) -> Needs:
        return Needs(mirror=Mirror.FIXED if direction.target == self.hub else Mirror.LEARNING)

    def loss(self, batch: Batch, seen: Forward) -> "Tensor":
        import torch

        assert seen.mirror is not None
        ours, hubs = (seen.memory, seen.mirror) if batch.task.target == self.hub else (seen.mirror, seen.memory)
        tokens = torch.from_numpy(batch.target.lengths + 1).float().to(ours.states.device, non_blocking=True)
        totals = [
            -(scores.log_softmax(0).diag() + scores.log_softmax(1).diag()) @ weights / 2
            for scores, weights in zip(self.similarities(ours, hubs), tokens.split(self.block_rows), strict=True)
        ]
        return self.weight * torch.stack(totals).sum()

    @abstractmethod
    def similarities(self, ours: "Memory", hubs: "Memory") -> Iterator["Tensor"]:
        """For each block, [our sentences, the hub's sentences], divided by a temperature."""


class PlaceAlignment(Alignment):
    """For memories of one length: the cosine of two sentences, place by place."""

    temperature = 0.2

    def similarities(self, ours: "Memory", hubs: "Memory") -> Iterator["Tensor"]:
        import torch.nn.functional as F

        rows, guides = (memory.real_states().float().reshape(len(memory.layout), -1) for memory in (ours, hubs))
        for sides in zip(rows.split(self.block_rows), guides.detach().split(self.block_rows), strict=True):
            first, second = (F.normalize(side - side.mean(0), dim=1, eps=_LEAST_NORM) for side in sides)
            yield first @ second.T / self.temperature


class TokenAlignment(Alignment):
    """For memories of any length: the mean, both ways, of each token's best cosine with the other sentence's tokens."""

    temperature = 0.15

    def similarities(self, ours: "Memory", hubs: "Memory") -> Iterator["Tensor"]:
        import torch.nn.functional as F

        blocks = [min(self.block_rows, len(ours.layout) - n) for n in range(0, len(ours.layout), self.block_rows)]
        for block, guide in zip(ours.split(blocks), hubs.split(blocks), strict=True):
            states = block.real_states().float(), guide.real_states().detach().float()
            centre = states[1].mean(0)  # the hub's for both, so that an offset between the languages counts as an error
            first, second = (F.normalize(side - centre, dim=1, eps=_LEAST_NORM) for side in states)
            # Padding repeats a sentence's first token, which changes no maximum.
            rows, columns = (side.layout.padding(centre.device) for side in (block, guide))
            cosines = first.index_select(0, rows.rows.flatten()) @ second.index_select(0, columns.rows.flatten()).T
            cosines = cosines.view(*rows.rows.shape, *columns.rows.shape)
            there = (cosines.max(3).values * rows.real[:, :, None]).sum(1) / rows.real.sum(1, keepdim=True)
            back = (cosines.max(1).values * columns.real).sum(2) / columns.real.sum(1)
            yield (there + back) / 2 / self.temperature
