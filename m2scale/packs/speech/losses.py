"""The loss terms that train a speech encoder on transcripts."""

from dataclasses import replace
from typing import TYPE_CHECKING

from m2scale.data.sentences import Sentences
from m2scale.packs.common.terms import Distillation
from m2scale.tasks.task import Batch, ForwardPass, Term

if TYPE_CHECKING:
    from torch import Tensor

    from m2scale.tasks.live import LiveTranslator

_TRANSCRIPT = "transcript"  # its name among a batch's extras, where the target is in another language


class Recognition(Term):
    """CTC loss on the transcript's tokens. A clip with fewer frames than its transcript needs adds nothing."""

    name = "recognition"

    def loss(self, batch: Batch, forward: ForwardPass) -> "Tensor":
        from m2scale.kernels.layout import to_device
        from m2scale.packs.common.ctc_lattice import Lattice

        frames = forward.memory.log_probs
        lattice = Lattice(frames.states, frames.layout, batch.extras.get(_TRANSCRIPT, batch.target))
        return (lattice.losses() * to_device(lattice.fits, frames.states.device)).sum()


class TranscriptDistillation(Distillation):
    """The batch's target starts as its transcript, which the frozen text model translates."""

    def teacher_input(self, batch: Batch) -> Sentences:
        return batch.target

    def prepare(self, batch: Batch, live: "LiveTranslator") -> Batch:
        return replace(super().prepare(batch, live), extras=batch.extras | {_TRANSCRIPT: batch.target})
