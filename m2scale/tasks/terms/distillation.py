"""A decoder pack learns the ordinary decoder's translations, which vary less than people's (Kim and Rush 2016)."""

from dataclasses import replace
from typing import TYPE_CHECKING

from m2scale.config import schema
from m2scale.languages.direction import Direction
from m2scale.tasks.task import Batch, Needs, Term
from m2scale.tasks.terms.recognition import TRANSCRIPT

if TYPE_CHECKING:
    from m2scale.tasks.live import LiveTranslator


class Distillation(Term):
    """The teacher is frozen, so it can write many batches in one search, at a fraction of the cost."""

    name = "distillation"

    def needs(self, direction: Direction, shape: schema.Model) -> Needs:
        return Needs(searches=0.4, ahead=16)

    def prepare(self, batch: Batch, live: "LiveTranslator") -> Batch:
        assert batch.group is not None
        (sources, first), task = batch.group, batch.task
        written = live.ordinary_translations(sources, task.transcript or task.source, task.target)
        sides = batch.sides | ({TRANSCRIPT: batch.target} if task.transcript else {})
        return replace(batch, target=written[first : first + len(batch.source)], sides=sides, group=None)
