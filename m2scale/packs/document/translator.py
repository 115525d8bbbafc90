"""Translates documents as they stream by. It keeps only the few sentences that the next one may look back to."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from m2scale.data.context import SOURCE, TARGET, neighbour
from m2scale.inference.options import END_OF_DOCUMENT
from m2scale.packs.common.context_pipeline import ContextPipeline, SentenceContext
from m2scale.text.items import is_translatable, without_tags
from m2scale.text.lines import chunks_of
from m2scale.text.output import Found
from m2scale.text.pipeline import Translation, best_joined
from m2scale.text.source import Sentence

_READ_THEIR_OWN = ("concatenation", "cache")  # translations, so a document's sentences take turns


@dataclass
class _Turn:
    sentence: Sentence
    source: np.ndarray
    written: np.ndarray | None = None


@dataclass(frozen=True)
class DocumentTranslator:
    pipeline: ContextPipeline
    in_documents: bool  # or else each line is a document by itself

    def translate(self, lines: Sequence[str], targets: Sequence[str]) -> Found:
        self.pipeline.require_fit(targets)
        step = 1 if self.in_documents else 2
        marked = [each for line in lines for each in (line, END_OF_DOCUMENT)[:step]]
        return {code: [line for chunk in self.stream(marked, code) for line in chunk][::step] for code in targets}

    def stream(self, lines: Iterable[str | None], target: str) -> Iterator[list[list[Translation]]]:
        """Yields the translations of a few lines at a time. None is a pause in the input."""
        return _Window(self.pipeline, target).slide(lines)


class _Window:
    def __init__(self, pipeline: ContextPipeline, target: str) -> None:
        self._pipeline, self._target, model_config = pipeline, target, pipeline.engine.folder.model_config
        self._pack, self._offsets = model_config.pack, model_config.context_offsets
        self._past: list[_Turn] = []

    def slide(self, lines: Iterable[str | None]) -> Iterator[list[list[Translation]]]:
        held: list[str] = []
        for chunk in chunks_of(lines):
            ready = held + chunk
            held = [ready.pop()] if 1 in self._offsets and ready[-1] is not END_OF_DOCUMENT else []
            yield self._translate(ready, held)
        yield self._translate(held, [])

    def _translate(self, lines: list[str], following: list[str]) -> list[list[Translation]]:
        by_line, documents = list(map(self._pipeline.sentences, lines)), [list(self._past)]
        for line, sentences in zip(lines, by_line, strict=True):
            documents += [[]] if line is END_OF_DOCUMENT else []
            documents[-1] += self._turns(sentences)
        waiting = [[(own, n) for n, turn in enumerate(own) if turn.written is None] for own in documents]
        self._past = documents[-1][-self._pack.context :]
        documents[-1] += [turn for line in following for turn in self._turns(self._pipeline.sentences(line))]
        in_turns = self._pack.kind in _READ_THEIR_OWN
        found = self._pipeline.translate_in_context(
            {s: {} for own in by_line for s in own if not is_translatable(s.items)}, self._target
        )
        for wave in zip_longest(*waiting) if in_turns else [tuple(place for own in waiting for place in own)]:
            turns = [(own[n], self._context(own, n)) for own, n in filter(None, wave)]
            found |= self._pipeline.translate_in_context(
                {turn.sentence: around for turn, around in turns}, self._target
            )
            for turn, _ in turns:
                turn.written = self._tokens(found[turn.sentence][0].text, self._target)
        return [best_joined([found[each] for each in own], self._pipeline.n_best) for own in by_line]

    def _turns(self, sentences: list[Sentence]) -> list[_Turn]:
        worded = [each for each in sentences if is_translatable(each.items)]
        return [
            _Turn(each, self._tokens("".join(i.text for i in each.items), self._pipeline.source)) for each in worded
        ]

    def _tokens(self, text: str, language: str) -> np.ndarray:
        model = self._pipeline.engine
        return np.array(model.vocabulary(language).encode(without_tags(text))[: model.max_tokens], np.int64)

    def _context(self, turns: list[_Turn], place: int) -> SentenceContext:
        near = {offset: turns[place + offset] for offset in self._offsets if 0 <= place + offset < len(turns)}
        written = {neighbour(TARGET, n): turn.written for n, turn in near.items() if turn.written is not None}
        return written | {neighbour(SOURCE, n): turn.source for n, turn in near.items()}
