"""Two losses with a language classifier: an adversarial one on memories, and a cooperative one on decoder states."""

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
    """A classifier tells the hub's memories from the source's, whose encoder learns to fool it (Lample et al. 2018)."""

    name = "critic"

    weight: float

    def needs(self, direction: Direction, model_config: schema.Model) -> Needs:
        return Needs(trains=frozenset([_CRITIC]), target_encoding=TargetEncoding.FIXED)

    def loss(self, batch: Batch, forward: ForwardPass) -> "Tensor":
        assert forward.target_encoding is not None
        critic = forward.network.modules[_CRITIC]
        other, hub = forward.memory.real_states(), forward.target_encoding.real_states()
        classified = critic(other.detach())[:, _OTHER].sum() + critic(hub)[:, _HUB].sum()
        return -self.weight * (classified + critic(other, frozen=True)[:, _HUB].sum())


@dataclass(frozen=True)
class Discriminator(Term):
    """The target language should be recognisable from the mean state of a group's shared representor."""

    name = "discriminator"

    weight: float

    def needs(self, direction: Direction, model_config: schema.Model) -> Needs:
        return Needs(trains=frozenset([_classifier_for(direction.target, model_config)]))

    def loss(self, batch: Batch, forward: ForwardPass) -> "Tensor":
        from m2scale.kernels.layout import to_device

        key = _classifier_for(batch.task.target, model_config := forward.network.model_config)
        label = key.languages(model_config).index(batch.task.target)
        log_probs = forward.network.modules[key](forward.decoded.means())[:, label]
        return -self.weight * log_probs @ to_device(batch.target.lengths + 1, log_probs.device).float()


def _classifier_for(language: str, model_config: schema.Model) -> ModuleKey:
    return key_of("decoder", language, model_config)._replace(kind=CLASSIFIER)
