"""Translates from a language that is only read: speech, or text through a pretrained encoder."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import Any

import torch

from m2scale.data.sentences import Sentences
from m2scale.errors import UserError, listing
from m2scale.inference.loaded import LoadedModel
from m2scale.media.features import FeatureKind, Features
from m2scale.media.recordings import Utterance, utterances_of
from m2scale.model.keys import decoding_modules
from m2scale.search.beam import Search
from m2scale.search.stepper import Hypothesis
from m2scale.text.items import clean
from m2scale.text.numbers import lost_spans
from m2scale.text.pipeline import Pipeline, Translation, best_joined
from m2scale.text.sentences import sentence_cuts
from m2scale.text.spans import has_letters

log = logging.getLogger(__name__)

_PIECES_AT_ONCE = 256

Found = dict[str, list[list[Translation]]]


class SourceTranslator:
    """`model` writes, and may have a decoder's pack. The source's own pack only makes the memory."""

    def __init__(self, model: LoadedModel, source: str, search: Search, n_best: int, via: str | None) -> None:
        self._model, self._reader, self._search, self._n_best = model, model.source_view(source), search, n_best
        self._source, self._via, self._pack = source, via, model.folder.index.packs[source].settings
        self._features = Features(FeatureKind.of(self._pack), str(model.device))
        if not 1 <= n_best <= search.beam:
            raise UserError(f"The n-best list takes from 1 to {search.beam} entries, the size of the beam.")

    def translate(self, lines: Sequence[str], targets: Sequence[str], split: bool) -> Found:
        """A line is a file's name for speech. Only a few files are in memory at a time."""
        pieces = ((row, piece) for row, line in enumerate(lines) for piece in self._pieces(line, split))
        parts: dict[str, list[list[list[Translation]]]] = {code: [[] for _ in lines] for code in targets}
        while some := list(islice(pieces, _PIECES_AT_ONCE)):
            rows, items = zip(*some, strict=True)
            for code, found in self._translated(items, targets).items():
                for row, own in zip(rows, found, strict=True):
                    parts[code][row].append(own[: self._n_best])
        unchanged = ["" if self._pack.kind == "speech" else clean(line) for line in lines]
        results = {
            code: [
                best_joined(own or [[Translation(text, 0.0)]], self._n_best)
                for own, text in zip(by_row, unchanged, strict=True)
            ]
            for code, by_row in parts.items()
        }
        _warn_of_lost_spans(unchanged, results.values())
        return results

    def _pieces(self, line: str, split: bool) -> Iterator[Any]:
        """Sentences of text. For speech it gives each utterance's features, which are smaller than its samples."""
        if isinstance(line, Utterance):
            yield from self._features.of([line.samples])
        elif self._pack.kind == "speech":
            longest = self._model.folder.index.packs[self._source].max_tokens
            for utterance in utterances_of(line, longest, split) if line.strip() else ():
                yield from self._features.of([utterance.samples])
        elif has_letters(line):
            yield from map(self._features.read, sentences_in(clean(line)) if split else [clean(line)])

    def _translated(self, items: Sequence[Any], targets: Sequence[str]) -> Found:
        frames = items if self._pack.kind == "speech" else self._features.of(items)
        if not self._via:
            return self._written(frames, targets)
        found = self._written(frames, [self._via])
        halfway = [best.text for best, *_ in found[self._via]]
        onward = Pipeline(self._model, self._via, self._search, n_best=self._n_best)
        found |= onward.translate(halfway, [code for code in targets if code != self._via])
        return {code: found[code] for code in targets}

    @torch.inference_mode()
    def _written(self, frames: Sequence[Any], targets: Sequence[str]) -> Found:
        found: dict[str, dict[int, list[Hypothesis]]] = {code: {} for code in targets}
        for batch in self._model.batches(frames, self._search.beam):
            given = Sentences.of([frames[row] for row in batch])
            (memory,) = self._reader.network(self._source).encode([self._source], [given])
            for code, written in self._hypotheses(memory, targets).items():
                found[code].update(zip(batch, written, strict=True))
        decode = {code: self._model.vocabulary(code).decode for code in targets}
        return {
            code: [
                [Translation(decode[code](tokens), score) for tokens, score in own[row]] for row in range(len(frames))
            ]
            for code, own in found.items()
        }

    def _hypotheses(self, memory: Any, targets: Sequence[str]) -> dict[str, list[list[Hypothesis]]]:
        spoken, limits, found = self._pack.transcript, 3 * memory.layout.lengths + 10, {}
        for code in (code for code in targets if code != spoken):
            if not self._is_interactive(code):
                found[code] = self._model.speaker(code).write(memory, limits, self._search)
                continue
            speaker: Any = self._reader.speaker(code)
            found[code], transcripts = speaker.decoder.write_both(memory, limits, self._search, speaker.voice)
            found.setdefault(spoken or "", transcripts)
        if spoken and spoken not in found:
            found[spoken] = [[Hypothesis(row, 0.0)] for row in memory.transcript.rows()]
        return {code: found[code] for code in targets}

    def _is_interactive(self, language: str) -> bool:
        """A language that came later, or a decoder that was asked for, writes as it always does."""
        own = any(key.pack for key in decoding_modules(language, self._reader.folder.index.shape))
        return own and self._reader.folder.writes(language) and not self._model.folder.index.shape.pack


def sentences_in(text: str) -> list[str]:
    """Of an unknown language, so by the rules that most share."""
    return [text[start:end] for start, end in pairwise([0, *sentence_cuts(text, "en"), len(text)])]


def _warn_of_lost_spans(lines: Sequence[str], results: Iterable[list[list[Translation]]]) -> None:
    pairs = (pair for own in results for pair in zip(lines, own, strict=True))
    if lost := [text for line, own in pairs for _, text in lost_spans(line, own[0].text)]:
        log.warning("A pretrained encoder cannot protect spans, so these were not kept: %s.", listing(lost))
