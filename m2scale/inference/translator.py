"""The Python API for translation."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.data.sentences import Sentences
from m2scale.errors import DamagedFileError, UserError
from m2scale.inference.glossary import Glossary
from m2scale.inference.loaded import LoadedModel
from m2scale.inference.score import score_pairs
from m2scale.inference.segments import Segment, join_translations, segments_of
from m2scale.search.beam import Search, length_limits
from m2scale.search.constrained import search_with_terms
from m2scale.search.stepper import Hypothesis

log = logging.getLogger(__name__)

T = TypeVar("T")

_BATCH_TOKENS = {"cpu": 8192, "cuda": 65536}  # source tokens × beam


class Translation(NamedTuple):
    text: str
    score: float  # log-probability / length^penalty, summed over the line's sentences


class Translator:
    """Translates between any two languages of a model. One line in gives one line out."""

    def __init__(self, model: LoadedModel) -> None:
        self._model, self._glossary = model, Glossary({})  # the last one used, since a large one is slow to build

    @classmethod
    def load(
        cls, model: str | os.PathLike[str], device: str = "auto", precision: str = "auto", max_languages: int = 16
    ) -> "Translator":
        """`model` is a folder, a URI or an MLflow model. A language's modules load when it is first used."""
        return cls(LoadedModel(ModelFolder(os.fspath(model)), device, precision, max_languages))

    @property
    def languages(self) -> list[str]:
        return self._model.folder.languages

    def translate(
        self,
        lines: Iterable[str],
        source: str,
        target: str,
        *,
        via: str | None = None,
        beam: int = 4,
        length_penalty: float = 0.6,
        no_repeat: int = 0,
        glossary: Mapping[str, str] | None = None,
    ) -> list[str]:
        found = self.candidates(
            lines,
            source,
            [target],
            via=via,
            beam=beam,
            length_penalty=length_penalty,
            no_repeat=no_repeat,
            glossary=glossary,
        )
        return [best.text for best, *_ in found[target]]

    def candidates(
        self,
        lines: Iterable[str],
        source: str,
        targets: Sequence[str],
        *,
        n_best: int = 1,
        via: str | None = None,
        beam: int = 4,
        length_penalty: float = 0.6,
        no_repeat: int = 0,
        glossary: Mapping[str, str] | None = None,
    ) -> dict[str, list[list[Translation]]]:
        """For each target and line, the best translations with their scores. Each sentence is encoded once."""
        if isinstance(lines, str) or isinstance(targets, str):
            raise UserError(
                "Give the lines, and several targets, as a list: one string would be read letter by letter."
            )
        if not 1 <= n_best <= beam and beam >= 1:
            raise UserError(f"The n-best list takes from 1 to {beam} entries, the size of the beam, not {n_best}.")
        search = Search(beam, length_penalty, no_repeat)
        for language in (source, *targets, via or source):
            self._model.folder.require_language(language)
        if glossary and len(targets) > 1:
            raise UserError("A glossary is for one target language. Translate into each by itself.")
        return self._surviving(partial(self._search, list(lines), source, targets, via, search, n_best, glossary))

    def score(self, sources: Sequence[str], targets: Sequence[str], source: str, target: str) -> list[float]:
        """For each pair of lines, the mean log-probability of the target's tokens and its end."""
        return self._surviving(lambda: score_pairs(self._model, sources, targets, source, target))

    def _surviving(self, work: Callable[[], T]) -> T:
        """Training on deletes the files that are not loaded yet. Then the whole of the new model takes over."""
        try:
            return work()
        except DamagedFileError:
            if not (successor := self._model.successor()):
                raise
        log.warning("The model in %s has been replaced, so the new one is used from now on.", successor.folder.location)
        self._model = successor
        return self._surviving(work)

    def _search(
        self,
        lines: list[str],
        source: str,
        targets: Sequence[str],
        via: str | None,
        search: Search,
        n_best: int,
        glossary: Mapping[str, str] | None,
    ) -> dict[str, list[list[Translation]]]:
        if via and via != source:
            found = self._translate(lines, source, [via], search, n_best)
            onward = [target for target in targets if target != via]
            found |= self._translate([best.text for best, *_ in found[via]], via, onward, search, n_best)
        else:
            found = self._translate(lines, source, targets, search, n_best)
        if glossary and targets:
            if glossary != self._glossary.entries:
                self._glossary = Glossary(glossary)
            terms, (target,) = self._glossary, targets
            route = [source, target] if via in (None, source, target) else [source, via or "", target]
            for row, line in enumerate(lines):
                if not all(term in each.text for term in terms.terms_for(line) for each in found[target][row]):
                    found[target][row] = self._with_terms(line, route, terms, search, n_best)
        return {target: found[target] for target in targets}

    def _sentences(self, line: str, source: str) -> list[str]:
        """The pieces that a line is translated in, for a server that takes a few at a time."""

        def cut() -> list[str]:
            vocabulary, limit = self._model.vocabulary(source), self._model.folder.index.max_tokens
            return list(map(vocabulary.decode, segments_of(line, source, vocabulary, limit)))

        return self._surviving(cut)

    def _translate(
        self, lines: Iterable[str], source: str, targets: Sequence[str], search: Search, n_best: int
    ) -> dict[str, list[list[Translation]]]:
        vocabulary, limit = self._model.vocabulary(source), self._model.folder.index.max_tokens
        by_line = [segments_of(line, source, vocabulary, limit) for line in lines]
        distinct = dict.fromkeys(segment for segments in by_line for segment in segments)
        results = {}
        for target, found in _search_segments(self._model, list(distinct), source, targets, search).items():
            decode = self._model.vocabulary(target).decode
            texts = {
                key: [Translation(decode(h.tokens), h.score) for h in best[:n_best]] for key, best in found.items()
            }
            results[target] = [_best_joined([texts[segment] for segment in line], n_best) for line in by_line]
        return results

    @torch.inference_mode()
    def _with_terms(
        self, line: str, route: list[str], glossary: Glossary, search: Search, n_best: int
    ) -> list[Translation]:
        """Search again for a line whose translation lacks a term. `route` is the source, any hub, and the target."""
        model, sentences = self._model, []
        read, written = model.vocabulary(route[0]), model.vocabulary(route[-1])
        for segment in segments_of(line, route[0], read, model.folder.index.max_tokens):
            terms = [tuple(written.encode(term)) for term in glossary.terms_for(read.decode(segment))]
            if len(route) > 2:
                segment = tuple(
                    _search_segments(model, [segment], route[0], route[1:2], search)[route[1]][segment][0].tokens
                )
            text = Sentences.of([segment])
            (memory,) = model.network(route[-2]).encode([route[-2]], [text])
            stepper_for = partial(model.speaker(route[-1]).stepper, memory)
            found = search_with_terms(stepper_for, int(length_limits(text)[0]), terms, search)
            sentences.append([Translation(written.decode(each.tokens), each.score) for each in found[:n_best]])
        return _best_joined(sentences, n_best)


@torch.inference_mode()
def _search_segments(
    model: LoadedModel, segments: list[Segment], source: str, targets: Sequence[str], search: Search
) -> dict[str, dict[Segment, list[Hypothesis]]]:
    found: dict[str, dict[Segment, list[Hypothesis]]] = {target: {} for target in targets}
    if not targets:
        return found
    for rows in batches_by_length(segments, model.device, search):
        batch = [segments[row] for row in rows]
        text = Sentences.of(batch)
        (memory,) = model.network(source).encode([source], [text])
        for target in found:
            found[target].update(
                zip(batch, model.speaker(target).write(memory, length_limits(text), search), strict=True)
            )
    return found


def batches_by_length(rows: Sequence[Sequence[int]], device: torch.device, search: Search) -> list[list[int]]:
    """The rows' numbers, in batches of similar length."""
    sizes = np.array([len(row) + 1 for row in rows], np.int64)
    order = np.argsort(sizes, kind="stable")
    batch_of = sizes[order].cumsum() // (_BATCH_TOKENS[device.type] // search.beam)
    return [batch.tolist() for batch in np.split(order, np.flatnonzero(np.diff(batch_of)) + 1) if len(batch)]


def _best_joined(sentences: list[list[Translation]], count: int) -> list[Translation]:
    """The best ways to choose one translation for each sentence of a line."""
    if len(sentences) == 1:
        return sentences[0]
    scores, choices = [0.0], []  # for each sentence and each of the best ways so far: the way before, and its option
    for options in sentences:
        extended = [(score + option.score, way, option.text) for way, score in enumerate(scores) for option in options]
        choices.append(sorted(extended, key=lambda choice: -choice[0])[:count])
        scores = [score for score, _, _ in choices[-1]]
    joined = []
    for way, score in enumerate(scores):
        texts = []
        for kept in reversed(choices):
            _, way, text = kept[way]
            texts.append(text)
        joined.append(Translation(join_translations(reversed(texts)), score))
    return joined
