"""Online back-translation: the model generates each batch's sources as it trains."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING

from m2scale.config import schema
from m2scale.languages.direction import Direction
from m2scale.model.keys import translating_modules
from m2scale.tasks.task import Batch, Needs, Term

if TYPE_CHECKING:
    from m2scale.tasks.live import LiveTranslator


@dataclass(frozen=True)
class OnlineBacktranslation(Term):
    name = "online"

    route: tuple[str, ...]  # the languages that the target goes through to the source, both included
    word_by_word: int = 0  # the number of first batches that an induced lexicon translates in the model's place

    def needs(self, direction: Direction, model_config: schema.Model) -> Needs:
        runs = frozenset(key for leg in pairwise(self.route) for key in translating_modules(*leg, model_config))
        return Needs(runs=runs, searches=len(self.route) - 1)

    def prepare(self, batch: Batch, live: "LiveTranslator") -> Batch:
        text = batch.target
        if batch.number < self.word_by_word:
            return replace(batch, source=live.word_by_word(text, self.route[0], self.route[-1]))
        for source, target in pairwise(self.route):
            text = live.translate(text, source, target)
        return replace(batch, source=text)
