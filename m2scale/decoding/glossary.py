"""Terms that must appear as given: finding them in a source, and a search that cannot end without them."""

from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from m2scale.decoding.search import Hypothesis, Search, forbid_repeats
from m2scale.decoding.stepper import Speaker, Stepper
from m2scale.errors import UserError
from m2scale.model.packed import Memory
from m2scale.vocab import END, START, normalize

MAX_TERM_CHARACTERS = 200

Term = tuple[int, ...]


class Glossary:
    def __init__(self, entries: Mapping[str, str]) -> None:
        self._targets = {normalize(source).casefold(): normalize(target) for source, target in entries.items()}
        for entry in self._targets.items():
            if not all(0 < len(term) <= MAX_TERM_CHARACTERS for term in entry):
                raise UserError(f"Each glossary term needs 1 to {MAX_TERM_CHARACTERS} characters: {entry!r:.80}")
        self._lengths = sorted(set(map(len, self._targets)), reverse=True)

    def terms_for(self, source: str) -> list[str]:
        """The target terms of the longest matches, whatever their case. In a script with case, only whole words."""
        text, found, start = normalize(source).casefold(), [], 0

        def inside_word(place: int) -> bool:
            return 0 < place < len(text) and all(c.isdigit() or c != c.upper() for c in text[place - 1 : place + 1])

        while start < len(text):
            ends = (start + length for length in self._lengths if start + length <= len(text))
            end = next((end for end in ends if text[start:end] in self._targets and not inside_word(end)), 0)
            if end and not inside_word(start):
                found.append(self._targets[text[start:end]])
                start = end
            else:
                start += 1
        return list(dict.fromkeys(found))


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
    speaker: Speaker, memory: Memory, limit: int, terms: Sequence[Term], search: Search
) -> list[Hypothesis]:
    """For one sentence. Paths compete only with those that owe as many tokens, as in dynamic beam allocation."""
    paths, finished = [_Path(0.0, (START,), (), tuple(terms))], list[Hypothesis]()
    limit, width = limit + paths[0].owed, search.beam * (len(terms) + 1)
    stepper = Stepper(speaker, memory, capacity=(limit + 1) * width)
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
