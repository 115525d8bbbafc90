"""Translates documents as they stream by. It keeps only the few sentences that the next one may look back to."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, zip_longest

import numpy as np

from m2scale.data.context import SOURCE, TARGET, neighbour
from m2scale.inference.loaded import LoadedModel
from m2scale.inference.options import END_OF_DOCUMENT, DecodeOptions
from m2scale.packs.common.context_pipeline import ContextPipeline, SentenceContext
from m2scale.text.items import is_translatable, without_tags
from m2scale.text.lines import chunks_of
from m2scale.text.output import Found
from m2scale.text.pipeline import Translation, best_joined
from m2scale.text.source import Sentence

_SEQUENTIAL_KINDS = ("concatenation", "cache")  # they read earlier translations, so sentences are decoded in order


@dataclass
class _Entry:
    """A sentence of a document, with its tokens and, once it is translated, those of its translation."""

    sentence: Sentence
    source: np.ndarray
    target: np.ndarray | None = None


class DocumentTranslator:
    """Without the option `documents`, each line is a document by itself."""

    def __init__(self, model: LoadedModel, source: str, options: DecodeOptions) -> None:
        options.refuse("Documents", "pictures")
        self.pipeline, self.in_documents = ContextPipeline.of(model, source, options), options.documents

    def translate(self, lines: Sequence[str], targets: Sequence[str]) -> Found:
        self.pipeline.require_fit(targets)
        step = 1 if self.in_documents else 2
        marked = [each for line in lines for each in (line, END_OF_DOCUMENT)[:step]]
        return {code: [line for chunk in self.stream(marked, code) for line in chunk][::step] for code in targets}

    def stream(self, lines: Iterable[str | None], target: str) -> Iterator[list[list[Translation]]]:
        """Yields the translations of a few lines at a time. None is a pause in the input."""
        return _Window(self.pipeline, target).slide(lines)


class _Window:
    """Slides over the lines, and remembers the sentences that later ones need as context."""

    def __init__(self, pipeline: ContextPipeline, target: str) -> None:
        self._pipeline, self._target, model_config = pipeline, target, pipeline.engine.folder.model_config
        self._pack, self._offsets = model_config.pack_settings, model_config.context_offsets
        self._past: list[_Entry] = []

    def slide(self, lines: Iterable[str | None]) -> Iterator[list[list[Translation]]]:
        held: list[str] = []  # a line that waits for the next, where the pack looks ahead
        for chunk in chunks_of(lines):
            ready = held + chunk
            held = [ready.pop()] if 1 in self._offsets and ready[-1] is not END_OF_DOCUMENT else []
            yield self._translate(ready, held)
        yield self._translate(held, [])

    def _translate(self, lines: list[str], following: list[str]) -> list[list[Translation]]:
        """`following` serves only as context."""
        by_line, documents = list(map(self._pipeline.sentences, lines)), [list(self._past)]
        for line, sentences in zip(lines, by_line, strict=True):
            documents += [[]] if line is END_OF_DOCUMENT else []
            documents[-1] += self._entries(sentences)
        pending = [[(doc, n) for n, entry in enumerate(doc) if entry.target is None] for doc in documents]
        self._past = documents[-1][-self._pack.context :]
        documents[-1] += [entry for line in following for entry in self._entries(self._pipeline.sentences(line))]
        translate = partial(self._pipeline.translate_in_context, target=self._target)
        found = translate({each: {} for line in by_line for each in line if not is_translatable(each.items)})
        for batch in zip_longest(*pending) if self._pack.kind in _SEQUENTIAL_KINDS else [chain(*pending)]:
            entries = [(doc[n], self._context(doc, n)) for doc, n in filter(None, batch)]
            found |= translate({entry.sentence: context for entry, context in entries})
            for entry, _ in entries:
                entry.target = self._tokens(found[entry.sentence][0].text, self._target)
        return [best_joined([found[each] for each in line], self._pipeline.n_best) for line in by_line]

    def _entries(self, sentences: list[Sentence]) -> list[_Entry]:
        worded, source = [each for each in sentences if is_translatable(each.items)], self._pipeline.source
        return [_Entry(each, self._tokens("".join(item.text for item in each.items), source)) for each in worded]

    def _tokens(self, text: str, language: str) -> np.ndarray:
        model = self._pipeline.engine
        return np.array(model.vocabulary(language).encode(without_tags(text))[: model.max_tokens], np.int64)

    def _context(self, document: list[_Entry], index: int) -> SentenceContext:
        near = {offset: document[index + offset] for offset in self._offsets if 0 <= index + offset < len(document)}
        targets = {neighbour(TARGET, n): entry.target for n, entry in near.items() if entry.target is not None}
        return targets | {neighbour(SOURCE, n): entry.source for n, entry in near.items()}
