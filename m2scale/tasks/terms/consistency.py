"""A decoder should predict the same from a sentence's translation as from the sentence itself."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from m2scale.config import schema
from m2scale.languages.direction import Direction
from m2scale.tasks.task import Batch, ForwardPass, Needs, TargetEncoding, Term

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Consistency(Term):
    """KL(p(target | source) ‖ p(target | target)), summed over tokens."""

    name = "consistency"

    weight: float

    def needs(self, direction: Direction, model_config: schema.Model) -> Needs:
        return Needs(target_encoding=TargetEncoding.LEARNING, decodings=1)

    def loss(self, batch: Batch, forward: ForwardPass) -> "Tensor":
        from m2scale.model.packed import Packed

        assert forward.target_encoding is not None
        copying = forward.network.loss(batch.task.target, batch.target, Packed.join([forward.target_encoding])).states
        logits = forward.network.target_embeddings(batch.task.target).logits
        # Rows of zeros agree, so the filler adds nothing.
        first, second = (logits(each.zero_filled()).float().log_softmax(1) for each in (forward.decoded, copying))
        return self.weight * (first.exp() * (first - second)).sum()
