"""A task, and the parts that it is made of: transforms, which change its batches, and terms, which add to its loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from m2scale.config import schema
from m2scale.data.context import Columns, context_columns
from m2scale.data.sentences import Sentences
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
Vocabularies = Callable[[str], Vocabulary]  # gives a language's vocabulary


class TargetEncoding(IntEnum):
    """Whether a task also encodes its target, to compare the two sides."""

    NONE = 0
    FIXED = 1
    LEARNING = 2


@dataclass(frozen=True)
class Needs:
    """The modules and extra computation that a term needs, beyond translating the batch. The plan uses them."""

    runs: frozenset[ModuleKey] = frozenset()
    trains: frozenset[ModuleKey] = frozenset()
    target_encoding: TargetEncoding = TargetEncoding.NONE
    decodings: float = 0  # more passes through a decoder, forward and backward
    searches: float = 0  # greedy translations of the batch
    group_size: int = 1  # batches that are built together, as `Batch.group`

    def __add__(self, other: "Needs") -> "Needs":
        return Needs(
            self.runs | other.runs,
            self.trains | other.trains,
            max(self.target_encoding, other.target_encoding),
            self.decodings + other.decodings,
            self.searches + other.searches,
            max(self.group_size, other.group_size),
        )


@dataclass(frozen=True)
class Task:
    """Trains the target's decoder on the source's memory. Its name seeds its batches."""

    source: str
    target: str
    kind: Kind = "translation"
    weight: float = field(default=1.0, compare=False)  # of the decoder's loss
    target_column: str | None = None  # the text that its targets start as, where a term replaces them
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
        """Whether a model generates one side of its rows."""
        return self.kind in ("synthetic", "online", "distilled")

    @property
    def columns(self) -> tuple[str, str]:
        """The prepared columns that its sources and targets are read from, before any term replaces them."""
        return self.target if self.kind == "online" else self.source, self.target_column or self.target

    @property
    def view(self) -> str:
        """The name of the prepared rows that it reads."""
        return (synthetic_view if self.kind == "synthetic" else view_name)(*self.columns)


@dataclass(frozen=True, eq=False)
class Batch:
    task: Task
    source: Any  # Sentences; or Frames, from a source-only language
    target: Sentences
    extras: Columns = field(default_factory=dict)  # each row's context, and what transforms and terms add
    corpora: np.ndarray | None = None  # each row's place in data.train, for the transforms
    seeds: np.ndarray | None = None  # for what is drawn after the transforms
    rewards: np.ndarray | None = None  # for a term that learns by reinforcement
    number: int = 0  # among its task's batches
    group: "BatchGroup | None" = None

    def __getitem__(self, rows: slice) -> "Batch":
        extras = {name: column[rows] for name, column in self.extras.items()}
        seeds, rewards = (None if values is None else values[rows] for values in (self.seeds, self.rewards))
        return Batch(self.task, self.source[rows], self.target[rows], extras, seeds=seeds, rewards=rewards)

    @property
    def sizes(self) -> np.ndarray:
        """What each row counts for in a micro-batch: the tokens of its longer side, with the end."""
        return np.maximum(self.source.lengths, self.target.lengths) + 1

    @property
    def target_tokens(self) -> int:
        """The tokens to predict, each sentence's end included."""
        return len(self.target.tokens) + len(self.target)


@dataclass
class BatchGroup:
    """Consecutive batches of one task, so that a term can generate all their targets in one search."""

    batches: list[Batch]
    targets: Sentences | None = None


def batch_of(task: Task, rows: Columns, model_config: schema.Model) -> Batch:
    source, target = task.columns
    return Batch(task, rows[source], rows[target], context_columns(rows, task.columns, model_config.context_offsets))


class Transform(ABC):
    """A change to a batch. It runs ahead of training, and must draw only from `random`, to resume exactly."""

    @property
    def source_share(self) -> float:
        """How much of a source's length is left, for the plan's estimates."""
        return 1.0

    @abstractmethod
    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Vocabularies) -> Batch: ...


@dataclass(frozen=True)
class ForwardPass:
    """The results of one batch's forward pass, for its terms to compute their losses from."""

    network: "Network"
    memory: Any  # the source's Memory, or a pack's subclass of it
    target_encoding: "Memory | None"  # the target's memory, if a term needs it
    decoded: "Packed"
    losses: "Tensor"  # [sentences]: the decoder's, with no gradient


class Term:
    """An addition to a task: an auxiliary loss, a change to its batches that needs the model, or both."""

    name: ClassVar[str]  # it is logged as loss/NAME
    block_rows: ClassVar[int] = 1  # micro-batches cut a batch only at multiples of this

    def needs(self, direction: Direction, model_config: schema.Model) -> Needs:
        return Needs()

    def prepare(self, batch: Batch, live: "LiveTranslator") -> Batch:
        """Change the batch with the weights of this step, before its forward pass."""
        return batch

    def loss(self, batch: Batch, forward: ForwardPass) -> "Tensor | None":
        """A weighted sum over the rows, on the scale of a sum over target tokens. Rows interact only in a block."""
        return None

    def losses(self, batches: Sequence[Batch], forwards: Sequence[ForwardPass]) -> "Sequence[Tensor | None]":
        """The loss of each batch that has this term. A term that computes them together launches fewer kernels."""
        return list(map(self.loss, batches, forwards))
