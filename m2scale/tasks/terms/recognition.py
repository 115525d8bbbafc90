"""CTC: a speech encoder learns the tokens of its transcript."""

from typing import TYPE_CHECKING, Any

from m2scale.tasks.task import Batch, Forward, Term

if TYPE_CHECKING:
    from torch import Tensor

TRANSCRIPT = "transcript"  # the side that holds it, where the target is in another language


class Recognition(Term):
    """A clip with fewer frames than its transcript needs teaches nothing."""

    name = "recognition"

    def loss(self, batch: Batch, seen: Forward) -> "Tensor":
        from m2scale.kernels.layout import to_device
        from m2scale.model.decoders.ctc_paths import Lattice

        heard: Any = seen.memory
        lattice = Lattice(heard.log_probs.states, heard.log_probs.layout, batch.sides.get(TRANSCRIPT, batch.target))
        return (lattice.losses() * to_device(lattice.fits, heard.states.device)).sum()
