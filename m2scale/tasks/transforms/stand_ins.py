"""Teaches a model to copy stand-ins, the tokens that replace protected spans, by putting them into training pairs."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from m2scale.data.sentences import Sentences
from m2scale.tasks.task import Batch, Transform, Vocabularies
from m2scale.text.basic_spans import STAND_INS, find_basic_spans

_WORD = re.compile(r"[^\W\d_]{3,}")
_MAX_WORDS = 2  # in a row, besides its placeholders and numbers

Spans = dict[str, tuple[int, int]]  # where each text stands that occurs just once in a sentence


@dataclass(frozen=True)
class StandIns(Transform):
    share: float  # of the batches

    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Vocabularies) -> Batch:
        if random.random() >= self.share:
            return batch
        vocabularies = vocabulary(batch.task.source), vocabulary(batch.task.target)
        rows = batch.source.rows(), batch.target.rows()
        texts = [list(map(each.decode, side)) for each, side in zip(vocabularies, rows, strict=True)]
        (spans, words), (target_spans, target_words) = (zip(*map(_unique_spans, side), strict=True) for side in texts)
        lexicon = _cooccurring(words, target_words)
        for row in range(len(batch.source)):
            pairs = [(span, target_spans[row][text]) for text, span in spans[row].items() if text in target_spans[row]]
            linked = {
                target_words[row][other]: span
                for word, span in words[row].items()
                if (other := lexicon.get(word, word)) in target_words[row]
            }
            pairs += [(linked[p], p) for p in sorted(linked, key=lambda _: random.random())[:_MAX_WORDS]]
            first = int(random.integers(len(STAND_INS)))
            for side, replaced in enumerate(zip(*sorted(pairs), strict=True)):
                rows[side][row] = vocabularies[side].encode(_with_stand_ins(texts[side][row], replaced, first))
        return replace(batch, source=Sentences.of(rows[0]), target=Sentences.of(rows[1]))


def _unique_spans(text: str) -> tuple[Spans, Spans]:
    """The positions of a sentence's protected spans, and of its other words, where they occur only once."""
    spans = [(span.text, (span.start, span.end)) for span in find_basic_spans(text)]
    words = [
        (m[0], m.span()) for m in _WORD.finditer(text) if not any(a < m.end() and m.start() < b for _, (a, b) in spans)
    ]
    counts = Counter(found for found, _ in spans + words)
    return {s: span for s, span in spans if counts[s] == 1}, {w: span for w, span in words if counts[w] == 1}


def _cooccurring(sources: tuple[Spans, ...], targets: tuple[Spans, ...]) -> dict[str, str]:
    """Pairs a source word with a target word if only those two occur in exactly the same two or more rows."""

    def by_rows(side: tuple[Spans, ...]) -> dict[tuple[int, ...], str]:
        rows, alike = defaultdict(list), defaultdict(list)
        for row, words in enumerate(side):
            for word in words:
                rows[word].append(row)
        for word, numbers in rows.items():
            alike[tuple(numbers)].append(word)
        return {numbers: words[0] for numbers, words in alike.items() if len(numbers) > 1 and len(words) == 1}

    target_words = by_rows(targets)
    return {word: target_words[rows] for rows, word in by_rows(sources).items() if rows in target_words}


def _with_stand_ins(text: str, spans: tuple[tuple[int, int], ...], first: int) -> str:
    for (start, end), number in sorted(zip(spans, range(first, first + len(spans)), strict=True), reverse=True):
        text = text[:start] + STAND_INS[number % len(STAND_INS)] + text[end:]
    return text
