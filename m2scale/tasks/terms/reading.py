"""What a pack's reader needs of a worker, and the loss that it may have of its own."""

from typing import TYPE_CHECKING

from m2scale.config import schema
from m2scale.languages.direction import Direction
from m2scale.model.keys import encoding_modules
from m2scale.model.readers.spec import COMPARED_ROWS
from m2scale.tasks.task import Batch, Forward, Needs, Term

if TYPE_CHECKING:
    from torch import Tensor


class Reading(Term):
    name = "reading"

    def needs(self, direction: Direction, shape: schema.Model) -> Needs:
        drafts = len(shape.neighbours) + 1 if shape.pack and shape.pack.kind == "two-pass" else 0
        return Needs(runs=frozenset(encoding_modules(direction.target, shape)), searches=drafts)


class ReadersLoss(Term):
    name = "picture"
    block_rows = COMPARED_ROWS

    def loss(self, batch: Batch, seen: Forward) -> "Tensor":
        from m2scale.model.readers.reader import Judged

        assert isinstance(seen.memory, Judged)
        return seen.memory.losses.sum()
