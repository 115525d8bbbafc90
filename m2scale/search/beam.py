"""Batched beam search, with its bookkeeping in NumPy. A beam of one is greedy search.

This defines the search. Tests hold device_beam.py, for GPUs, and kernels/cpu/search.h, for CPUs, to its results.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, START
from m2scale.errors import UserError
from m2scale.search.stepper import IMPOSSIBLE, Hypothesis

MAX_BEAM = 64


class Ranking(Protocol):
    """The two operations on logits that beam search needs, from PyTorch or from ONNX Runtime."""

    def top_k(self, logits: Any, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's k best log-probabilities, best first, and their tokens."""

    def end_log_probs(self, logits: Any) -> np.ndarray:
        """Each row's log-probability of the end token."""


@dataclass(frozen=True)
class Search:
    beam: int = 4
    length_penalty: float = 0.6  # a hypothesis scores its log-probability / length^penalty
    no_repeat: int = 0  # no n-gram of this many pieces occurs twice

    def __post_init__(self) -> None:
        if not 1 <= self.beam <= MAX_BEAM:
            raise UserError(f"The beam must be between 1 and {MAX_BEAM}, not {self.beam}.")
        if self.no_repeat < 0 or not abs(self.length_penalty) <= 10:
            raise UserError("The n-gram size cannot be negative, and the length penalty must be between -10 and 10.")


def length_limits(source: Sentences) -> np.ndarray:
    """The most tokens that each sentence's translation may have."""
    return 3 * source.lengths + 10


class FinishedHypotheses:
    """Each sentence's finished hypotheses, and the rule for when its search may end."""

    def __init__(self, limits: np.ndarray, search: Search) -> None:
        self._limits, self._search = limits, search
        self._hypotheses: list[list[Hypothesis]] = [[] for _ in limits]
        self._counts, self._best = np.zeros(len(limits), np.int64), np.full(len(limits), -np.inf)

    def add(self, sentence: int, tokens: list[int], log_prob: float) -> None:
        score = log_prob / (len(tokens) + 1) ** self._search.length_penalty
        self._hypotheses[sentence].append(Hypothesis(tokens, score))
        self._counts[sentence] += 1
        self._best[sentence] = max(self._best[sentence], score)

    def should_continue(self, sentences: np.ndarray, length: int, best_live: np.ndarray) -> np.ndarray:
        """Whether each sentence lacks a full n-best list, or has a live hypothesis that could still score best.

        The live hypotheses have `length` tokens, and `best_live` is the highest of their log-probabilities. That can
        only fall, so the best score in reach has it at the length which the penalty favours most.
        """
        beam, penalty, limits = self._search.beam, self._search.length_penalty, self._limits[sentences]
        active = self._counts[sentences] < beam
        if beam > 1:  # greedy search ends when its one hypothesis does
            active |= best_live / ((limits if penalty > 0 else length) + 1.0) ** penalty > self._best[sentences]
        return active & (length <= limits)

    def n_best(self) -> list[list[Hypothesis]]:
        return [sorted(found, key=lambda each: -each.score)[: self._search.beam] for found in self._hypotheses]


def beam_search(
    step: Callable[..., Any], ranking: Ranking, limits: np.ndarray, search: Search
) -> list[list[Hypothesis]]:
    """Each sentence's hypotheses, best first, of one token or more and at most its limit. `step` is a Stepper's."""
    beam, finished = search.beam, FinishedHypotheses(limits, search)
    live = parents = np.arange(len(limits))
    prefixes, scores = np.full((len(live), 1), START), np.zeros(len(live), np.float32)
    while len(live):
        length, width = prefixes.shape[1], len(prefixes) // len(live)
        logits = step(live, parents, prefixes[:, -1])
        if search.no_repeat:
            block_repeated_ngrams(logits, prefixes, search.no_repeat)
        # One more than the beam, so that a full beam goes on even where the end is among the best.
        log_probs, tokens = ranking.top_k(logits, beam + 1)
        if length == 1:
            log_probs[tokens == END] = -np.inf
        if len(ending := np.flatnonzero(np.repeat(limits[live] < length, width))):
            tokens[ending], log_probs[ending] = END, -np.inf
            log_probs[ending, 0] = ranking.end_log_probs(logits[ending])

        totals = (scores[:, None] + log_probs).reshape(len(live), -1)
        order = np.argsort(-totals, axis=1, kind="stable")[:, : 2 * beam]
        totals = np.take_along_axis(totals, order, 1)
        tokens = np.take_along_axis(tokens.reshape(len(live), -1), order, 1)
        beam_rows = order // (beam + 1) + width * np.arange(len(live))[:, None]

        ended = tokens == END
        for row, rank in zip(*np.nonzero(ended[:, :beam] & np.isfinite(totals[:, :beam])), strict=True):
            finished.add(live[row], prefixes[beam_rows[row, rank], 1:].tolist(), float(totals[row, rank]))
        active = finished.should_continue(live, length, np.where(ended, -np.inf, totals).max(1))

        chosen = np.flatnonzero(active)[:, None], np.argsort(ended[active], axis=1, kind="stable")[:, :beam]
        live, parents, scores = live[active], beam_rows[chosen].ravel(), totals[chosen].ravel()
        prefixes = np.column_stack([prefixes[parents], tokens[chosen].ravel()])
    return finished.n_best()


def block_repeated_ngrams(logits: Any, prefixes: np.ndarray, size: int) -> None:
    if prefixes.shape[1] <= size:
        return
    ngrams = np.lib.stride_tricks.sliding_window_view(prefixes[:, 1:], size, axis=1)
    rows, starts = np.nonzero((ngrams[:, :, :-1] == prefixes[:, None, prefixes.shape[1] - size + 1 :]).all(axis=2))
    logits[rows, ngrams[rows, starts, -1]] = IMPOSSIBLE
