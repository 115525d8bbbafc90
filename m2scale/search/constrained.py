"""A search that cannot end without certain terms."""

from collections.abc import Callable, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from m2scale.data.vocabulary import END, START
from m2scale.search.beam import Search, forbid_repeats
from m2scale.search.stepper import Hypothesis, Stepper

Term = tuple[int, ...]


class _Path(NamedTuple):
    score: float
    tokens: Term
    unfinished: Term  # the rest of the term that it is writing
    unused: tuple[Term, ...]
    parent: int = 0

    @property
    def owed(self) -> int:
        return len(self.unfinished) + sum(map(len, self.unused))


def search_with_terms(
    stepper_for: Callable[[int], Stepper], limit: int, terms: Sequence[Term], search: Search
) -> list[Hypothesis]:
    """For one sentence. Paths compete only with those that owe as many tokens, as in dynamic beam allocation.

    `stepper_for` takes a capacity.
    """
    paths, finished = [_Path(0.0, (START,), (), tuple(terms))], list[Hypothesis]()
    limit, width = limit + paths[0].owed, search.beam * (len(terms) + 1)
    stepper = stepper_for((limit + 1) * width)
    while paths and len(finished) < search.beam:
        prefixes = np.array([path.tokens for path in paths])
        logits = stepper.step(np.zeros(1, np.int64), np.array([path.parent for path in paths]), prefixes[:, -1])
        if search.no_repeat:
            forbid_repeats(logits, prefixes, search.no_repeat)
        rows, banks = logits.float().log_softmax(1).cpu().numpy(), dict[int, list[_Path]]()
        longer = [new for n, path in enumerate(paths) for new in _extensions(path, n, rows[n], limit, search.beam)]
        for path in sorted(longer, reverse=True):
            banks.setdefault(path.owed, []).append(path)
        for path in banks.get(0, [])[: search.beam]:
            if path.tokens[-1] == END:
                score = path.score / (len(path.tokens) - 1) ** search.length_penalty
                finished.append(Hypothesis(list(path.tokens[1:-1]), score))
        in_turn = chain.from_iterable(zip_longest(*(banks[owed] for owed in sorted(banks))))
        paths = [path for path in in_turn if path and path.tokens[-1] != END][:width]
    return sorted(finished, key=lambda hypothesis: -hypothesis.score)[: search.beam]


def _extensions(path: _Path, number: int, log_probs: np.ndarray, limit: int, beam: int) -> list[_Path]:
    def then(token: int, unfinished: Term, unused: tuple[Term, ...]) -> _Path:
        return _Path(path.score + float(log_probs[token]), (*path.tokens, token), unfinished, unused, number)

    if path.unfinished:
        return [then(path.unfinished[0], path.unfinished[1:], path.unused)]
    starts = [then(term[0], term[1:], path.unused[:n] + path.unused[n + 1 :]) for n, term in enumerate(path.unused)]
    if len(path.tokens) + path.owed > limit:  # no room for anything else
        return starts or [then(END, (), ())]
    free = np.argpartition(-log_probs, beam + 1)[: beam + 1].tolist()
    return starts + [then(token, (), path.unused) for token in free if token != END or not path.unused]
