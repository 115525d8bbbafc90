"""Puts the modules that a context encoder runs on the workers that train it."""

from dataclasses import dataclass

from m2scale.config import schema
from m2scale.languages.direction import Direction
from m2scale.model.keys import encoding_modules
from m2scale.tasks.task import Needs, Term


@dataclass(frozen=True)
class EncodesContext(Term):
    name = "context"

    drafts: bool = False  # whether it first translates the sentence and each of its neighbours

    def needs(self, direction: Direction, model_config: schema.Model) -> Needs:
        searches = len(model_config.context_offsets) + 1 if self.drafts else 0
        return Needs(runs=frozenset(encoding_modules(direction.target, model_config)), searches=searches)
