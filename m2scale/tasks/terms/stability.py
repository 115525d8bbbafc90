"""Stability training (Cheng et al. 2018): a misspelt sentence should have the same memory as the clean one."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from m2scale.config import schema
from m2scale.languages.direction import Direction
from m2scale.tasks.task import Batch, ForwardPass, Needs, Term

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Stability(Term):
    """The squared distance of the two mean memories. Only the noisy one moves."""

    name = "stability"

    weight: float

    def needs(self, direction: Direction, model_config: schema.Model) -> Needs:
        return Needs(decodings=0.5)  # about what another encoding costs

    def loss(self, batch: Batch, forward: ForwardPass) -> "Tensor":
        from m2scale.kernels.layout import to_device

        (noisy,) = forward.network.encode([batch.task.source], [batch.extras[self.name]])
        distances = (noisy.means() - forward.memory.means().detach()).square().mean(1)
        return self.weight * distances @ to_device(batch.target.lengths + 1, distances.device).float()
