"""Two uses of a classifier of languages: memories should fool it, and a shared decoder's states should not."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from m2scale.config import schema
from m2scale.languages.direction import Direction
from m2scale.model.keys import CLASSIFIER, ModuleKey, key_of
from m2scale.tasks.task import Batch, ForwardPass, Needs, TargetEncoding, Term

if TYPE_CHECKING:
    from torch import Tensor

_CRITIC = ModuleKey(CLASSIFIER)
_HUB, _OTHER = range(2)


@dataclass(frozen=True)
class Critic(Term):
    """It tells the hub's memories from the source's, which learn to pass for the hub's (Lample et al. 2018)."""

    name = "critic"

    weight: float

    def needs(self, direction: Direction, model_config: schema.Model) -> Needs:
        return Needs(trains=frozenset([_CRITIC]), target_encoding=TargetEncoding.FIXED)

    def loss(self, batch: Batch, forward: ForwardPass) -> "Tensor":
        assert forward.target_encoding is not None
        critic, ours, hubs = (
            forward.network.modules[_CRITIC],
            forward.memory.real_states(),
            forward.target_encoding.real_states(),
        )
        telling = critic(ours.detach())[:, _OTHER].sum() + critic(hubs)[:, _HUB].sum()
        return -self.weight * (telling + critic(ours, learning=False)[:, _HUB].sum())


@dataclass(frozen=True)
class Discriminator(Term):
    """A group's representor should say by its mean state which language it is writing."""

    name = "discriminator"

    weight: float

    def needs(self, direction: Direction, model_config: schema.Model) -> Needs:
        return Needs(trains=frozenset([_classifier_for(direction.target, model_config)]))

    def loss(self, batch: Batch, forward: ForwardPass) -> "Tensor":
        from m2scale.kernels.layout import to_device

        key = _classifier_for(batch.task.target, model_config := forward.network.model_config)
        own = forward.network.modules[key](forward.decoded.means())[
            :, key.languages(model_config).index(batch.task.target)
        ]
        return -self.weight * own @ to_device(batch.target.lengths + 1, own.device).float()


def _classifier_for(language: str, model_config: schema.Model) -> ModuleKey:
    return key_of("decoder", language, model_config)._replace(kind=CLASSIFIER)
