"""Objectives: each turns a task's rows into a batch of sources and the targets to be predicted from them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from m2scale.config import schema
from m2scale.data.noise import add_noise
from m2scale.data.prepared import Manifest
from m2scale.data.sentences import Sentences
from m2scale.data.stream import Rows
from m2scale.tasks import Task
from m2scale.vocab import START


@dataclass(frozen=True, eq=False)
class Batch:
    task: Task
    source: Sentences
    target: Sentences

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(self.task, self.source[rows], self.target[rows])

    @property
    def target_tokens(self) -> int:
        """The tokens to predict, each sentence's end included."""
        return len(self.target.tokens) + len(self.target)


class Objective(Protocol):
    def batch(self, task: Task, rows: Rows, random: np.random.Generator) -> Batch: ...


class Translation:
    """Predict the target side from the source side. Within one language this is reconstruction (REC)."""

    def batch(self, task: Task, rows: Rows, random: np.random.Generator) -> Batch:
        return Batch(task, rows[task.source], rows[task.target])


@dataclass(frozen=True)
class Denoising:
    """Restore a sentence from a noisy copy (DAE)."""

    noise: schema.Noise
    word_starts: np.ndarray | None

    def batch(self, task: Task, rows: Rows, random: np.random.Generator) -> Batch:
        return Batch(task, add_noise(rows[task.source], self.noise, random, self.word_starts), rows[task.target])


class TaggedTranslation:
    """Marks each source as synthetic, with a token that no real source has."""

    def batch(self, task: Task, rows: Rows, random: np.random.Generator) -> Batch:
        return Batch(task, rows[task.source].followed_by(START), rows[task.target])


class OnlineBacktranslation:
    """The source starts as the target itself. training/online.py translates it, with the weights of its step."""

    def batch(self, task: Task, rows: Rows, random: np.random.Generator) -> Batch:
        return Batch(task, rows[task.target], rows[task.target])


def objective_for(task: Task, settings: schema.Tasks, manifest: Manifest) -> Objective:
    if task.route:
        return OnlineBacktranslation()
    if task.synthetic and settings.tag_synthetic:
        return TaggedTranslation()
    if task.denoises and settings.denoise == "dae":
        by_word = settings.noise.unit == "word"
        return Denoising(settings.noise, manifest.vocabulary(task.source).word_starts if by_word else None)
    return Translation()
