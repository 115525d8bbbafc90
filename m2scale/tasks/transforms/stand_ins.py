"""Teaches a model where a stand-in goes, by putting one in place of a word and of its translation."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import Vocabulary
from m2scale.tasks.task import Batch, Transform
from m2scale.text.basic_spans import STAND_INS, find_basic_spans

_WORD = re.compile(r"[^\W\d_]{3,}")
_MOST_WORDS = 2  # in a row, besides its placeholders and numbers

Places = dict[str, tuple[int, int]]  # where each text stands that occurs just once in a sentence


@dataclass(frozen=True)
class StandIns(Transform):
    share: float  # of the batches

    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Callable[[str], Vocabulary]) -> Batch:
        if random.random() >= self.share:
            return batch
        vocabularies = vocabulary(batch.task.source), vocabulary(batch.task.target)
        rows = batch.source.rows(), batch.target.rows()
        texts = [list(map(own.decode, side)) for own, side in zip(vocabularies, rows, strict=True)]
        (spans, words), (their_spans, their_words) = (zip(*map(_places, side), strict=True) for side in texts)
        lexicon = _companions(words, their_words)
        for row in range(len(batch.source)):
            pairs = [(place, their_spans[row][text]) for text, place in spans[row].items() if text in their_spans[row]]
            linked = {
                their_words[row][other]: place
                for word, place in words[row].items()
                if (other := lexicon.get(word, word)) in their_words[row]
            }
            pairs += [(linked[p], p) for p in sorted(linked, key=lambda _: random.random())[:_MOST_WORDS]]
            first = int(random.integers(len(STAND_INS)))
            for side, places in enumerate(zip(*sorted(pairs), strict=True)):
                rows[side][row] = vocabularies[side].encode(_with_stand_ins(texts[side][row], places, first))
        return replace(batch, source=Sentences.of(rows[0]), target=Sentences.of(rows[1]))


def _places(text: str) -> tuple[Places, Places]:
    """Of its protected spans, and of its other words."""
    spans = [(span.text, (span.start, span.end)) for span in find_basic_spans(text)]
    words = [
        (m[0], m.span()) for m in _WORD.finditer(text) if not any(a < m.end() and m.start() < b for _, (a, b) in spans)
    ]
    counts = Counter(found for found, _ in spans + words)
    return {s: place for s, place in spans if counts[s] == 1}, {w: place for w, place in words if counts[w] == 1}


def _companions(sources: tuple[Places, ...], targets: tuple[Places, ...]) -> dict[str, str]:
    """Two words are taken for translations if they, and no others, stand in the very same rows, two or more."""

    def by_rows(side: tuple[Places, ...]) -> dict[tuple[int, ...], str]:
        rows, alike = defaultdict(list), defaultdict(list)
        for row, words in enumerate(side):
            for word in words:
                rows[word].append(row)
        for word, own in rows.items():
            alike[tuple(own)].append(word)
        return {own: words[0] for own, words in alike.items() if len(own) > 1 and len(words) == 1}

    theirs = by_rows(targets)
    return {word: theirs[rows] for rows, word in by_rows(sources).items() if rows in theirs}


def _with_stand_ins(text: str, places: tuple[tuple[int, int], ...], first: int) -> str:
    for (start, end), number in sorted(zip(places, range(first, first + len(places)), strict=True), reverse=True):
        text = text[:start] + STAND_INS[number % len(STAND_INS)] + text[end:]
    return text
