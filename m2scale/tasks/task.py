"""A task, and the parts that it is made of: transforms, which change its batches, and terms, which add to its loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.data.surroundings import surroundings
from m2scale.data.views import synthetic_view, view_name
from m2scale.data.vocabulary import Vocabulary
from m2scale.languages.direction import Direction
from m2scale.model.keys import ModuleKey

if TYPE_CHECKING:
    from torch import Tensor

    from m2scale.model.network import Network
    from m2scale.model.packed import Memory, Packed
    from m2scale.tasks.live import LiveTranslator

Kind = Literal["translation", "denoising", "synthetic", "online", "distilled"]


class Mirror(IntEnum):
    """Whether a task also encodes its target, to compare the two sides."""

    NONE = 0
    FIXED = 1
    LEARNING = 2


@dataclass(frozen=True)
class Needs:
    """What a term asks of a worker, beyond translating the batch. Placement follows from it."""

    runs: frozenset[ModuleKey] = frozenset()
    trains: frozenset[ModuleKey] = frozenset()
    mirror: Mirror = Mirror.NONE
    decodings: float = 0  # more passes through a decoder, forward and backward
    searches: float = 0  # greedy translations of the batch
    ahead: int = 1  # batches whose sources come together, as `Batch.group`

    @classmethod
    def together(cls, needs: Iterable["Needs"]) -> "Needs":
        total = cls()
        for each in needs:
            total = cls(
                total.runs | each.runs,
                total.trains | each.trains,
                max(total.mirror, each.mirror),
                total.decodings + each.decodings,
                total.searches + each.searches,
                max(total.ahead, each.ahead),
            )
        return total


@dataclass(frozen=True)
class Task:
    """Teaches the target's decoder to write from the source's memory. Its name seeds its batches."""

    source: str
    target: str
    kind: Kind = "translation"
    weight: float = field(default=1.0, compare=False)  # of the decoder's loss
    transcript: str | None = None  # of distilled speech: the text that the teacher translates in its place
    transforms: tuple["Transform", ...] = field(default=(), compare=False)
    terms: tuple["Term", ...] = field(default=(), compare=False)
    needs: Needs = field(default=Needs(), compare=False)  # those of its terms
    modules: frozenset[ModuleKey] = field(default=frozenset(), compare=False)
    trained: frozenset[ModuleKey] = field(default=frozenset(), compare=False)

    @property
    def name(self) -> str:
        return str(Direction(self.source, self.target)) + (f":{self.kind}" if self.is_synthetic else "")

    @property
    def is_synthetic(self) -> bool:
        """Whether a model writes one side of its rows."""
        return self.kind in ("synthetic", "online", "distilled")

    @property
    def columns(self) -> tuple[str, str]:
        """The prepared text that its sources and its targets start as."""
        if self.kind == "distilled":
            return self.source, self.transcript or self.source
        return self.target if self.kind == "online" else self.source, self.target

    @property
    def view(self) -> str:
        return (synthetic_view if self.kind == "synthetic" else view_name)(*self.columns)


@dataclass(frozen=True, eq=False)
class Batch:
    task: Task
    source: Sentences
    target: Sentences
    sides: dict[str, Sentences] = field(default_factory=dict)  # more text for each row, by the name of what it is for
    corpora: np.ndarray | None = None  # each row's place in data.train, for the transforms
    seeds: np.ndarray | None = None  # for what is drawn after the transforms
    number: int = 0  # among its task's batches
    group: tuple[Sentences, int] | None = None  # the teacher's text of a fixed run of batches, and this one's first row

    def __getitem__(self, rows: slice) -> "Batch":
        sides = {name: text[rows] for name, text in self.sides.items()}
        seeds = None if self.seeds is None else self.seeds[rows]
        return Batch(self.task, self.source[rows], self.target[rows], sides, seeds=seeds)

    @property
    def target_tokens(self) -> int:
        """The tokens to predict, each sentence's end included."""
        return len(self.target.tokens) + len(self.target)


def batch_of(task: Task, rows: Mapping[str, Sentences], shape: schema.Model) -> Batch:
    source, target = task.columns
    return Batch(task, rows[source], rows[target], surroundings(rows, task.columns, shape.neighbours))


class Transform(ABC):
    """Runs on the feed's thread. It draws only from `random`, or resuming stops being exact."""

    @property
    def source_share(self) -> float:
        """How much of a source's length is left, for the plan's estimates."""
        return 1.0

    @abstractmethod
    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Callable[[str], Vocabulary]) -> Batch: ...


@dataclass(frozen=True)
class Forward:
    """What the forward pass made of one batch."""

    network: "Network"
    memory: "Memory"
    mirror: "Memory | None"  # the target's memory, if a term needs it
    decoded: "Packed"
    losses: "Tensor"  # [sentences]: the decoder's, with no gradient


class Term:
    """Something that a task learns besides its decoder's loss. It overrides what it uses."""

    name: ClassVar[str]  # it is logged as loss/NAME
    block_rows: ClassVar[int] = 1  # micro-batches cut a batch only at multiples of this

    def needs(self, direction: Direction, shape: schema.Model) -> Needs:
        return Needs()

    def prepare(self, batch: Batch, live: "LiveTranslator") -> Batch:
        """Change the batch with the weights of this step, before its forward pass."""
        return batch

    def loss(self, batch: Batch, seen: Forward) -> "Tensor | None":
        """A weighted sum over the rows, on the scale of a sum over target tokens. It may mix rows only in a block."""
        return None
