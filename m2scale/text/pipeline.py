"""Lines in, lines out: all that happens to text around a model's search."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol, Self

import numpy as np

from m2scale.data.vocabulary import MASK, Vocabulary
from m2scale.errors import UserError
from m2scale.search.beam import Search
from m2scale.search.stepper import Hypothesis
from m2scale.text.draft import Draft
from m2scale.text.finishing import finished
from m2scale.text.glossary import Glossary
from m2scale.text.numbers import lost_spans
from m2scale.text.pivot import named_pivot, pivot_for
from m2scale.text.placing import Influences, complete, stretches_to_trace
from m2scale.text.source import Reader, Sentence, Shown
from m2scale.text.spelling import respelt
from m2scale.text.translation import Translation, best_joined

_MUCH_BETTER, _MUCH_WORSE = 0.1, 1.0  # in score

Rows = Sequence[Sequence[int]]
Drafts = dict[Sentence, list[Draft]]  # each sentence's, best first


class Engine(Protocol):
    """A model, in whatever runtime."""

    @property
    def max_tokens(self) -> int: ...

    @property
    def stand_ins(self) -> bool:
        """Whether it has learnt to carry them over."""
        ...

    def require_language(self, language: str) -> None: ...

    def default_pivot(self, source: str, target: str) -> str | None:
        """The language that `via="auto"` translates through, or None to translate directly."""
        ...

    def vocabulary(self, language: str) -> Vocabulary: ...

    def search(self, rows: Rows, source: str, targets: Sequence[str], search: Search) -> list[list[list[Hypothesis]]]:
        """For each target and row, its hypotheses, best first."""
        ...

    def log_probs(self, sources: Rows, targets: Rows, source: str, target: str) -> list[np.ndarray]:
        """For each pair of rows, that of each target token."""
        ...


class Part(str):
    """One sentence of a line, with all that the line says of it."""

    sentence: Sentence

    def __new__(cls, sentence: Sentence) -> Self:
        part = super().__new__(cls, "".join(item.text or item.wanted for item in sentence.items))
        part.sentence = sentence
        return part


@dataclass(frozen=True)
class Pipeline:
    engine: Engine
    source: str
    search: Search
    via: str | None = None
    n_best: int = 1
    glossary: Glossary | None = None
    split: bool = True
    respell: bool = True

    def require_fit(self, targets: Sequence[str]) -> None:
        if not 1 <= self.n_best <= (beam := self.search.beam):
            raise UserError(f"The n-best list takes from 1 to {beam} entries, the size of the beam, not {self.n_best}.")
        if self.glossary and len(targets) > 1:
            raise UserError("A glossary is for one target language. Translate into each by itself.")
        for language in (self.source, *targets, named_pivot(self.via) or self.source):
            self.engine.require_language(language)

    def translate(self, lines: Iterable[str], targets: Sequence[str]) -> dict[str, list[list[Translation]]]:
        """For each target and line, its best translations."""
        self.require_fit(targets)
        by_line = [self.sentences(line) for line in lines]
        found = self.translate_sentences([sentence for own in by_line for sentence in own], targets)
        return {
            code: [best_joined([own[s] for s in line], self.n_best) for line in by_line] for code, own in found.items()
        }

    def sentences(self, line: str) -> list[Sentence]:
        return [line.sentence] if isinstance(line, Part) else self._reader.sentences(line)

    def parts(self, line: str) -> list[str]:
        """The line in pieces that can be translated one by one and joined by `best_joined`, for a server."""
        return list(map(Part, self.sentences(line)))

    def translate_sentences(
        self, sentences: list[Sentence], targets: Sequence[str]
    ) -> dict[str, dict[Sentence, list[Translation]]]:
        sentences = [inner for sentence in sentences for inner in sentence.with_branches()]
        wanted = [each.shown(self.engine.stand_ins) for each in sentences if each.is_translatable]
        shown, results = [*wanted, *self._guesses(wanted)], {}
        for target, drafts in zip(targets, self._drafts(shown, targets), strict=True):
            self._try_again(drafts, target)
            influences = self._influences([draft for own in drafts.values() for draft in own], target)
            found: dict[Sentence, list[Translation]] = {}
            for each in dict.fromkeys(sentences):
                done = [(complete(d, influences.get(d, {})), d.score, d.warnings) for d in drafts.get(each, ())]
                done = done or [(each.untranslated(), 0.0, self._misread(each, target))]
                found[each] = [finished(each, *own, target, found) for own in done]
            results[target] = found
        return results

    @cached_property
    def _reader(self) -> Reader:
        vocabulary = self.engine.vocabulary(self.source)
        return Reader(self.source, vocabulary, self.engine.max_tokens, self.split, self.glossary)

    def _misread(self, sentence: Sentence, target: str) -> list[str]:
        """A sentence with no words comes back as it is, though the target may read its 1,500 differently."""
        text = " ".join(item.text for item in sentence.items if item.role == "number")
        lost = lost_spans(text, text, self.source, target) if "," in text or "." in text else []
        return [f"The number '{number}' was copied, but has another value in {target}." for _, number in lost]

    def _guesses(self, shown: Iterable[Shown]) -> Iterator[Shown]:
        """Those with likely typos, without them."""
        vocabulary = self.engine.vocabulary(self.source)
        for each in shown if self.respell else ():
            pairs = zip(each.sentence.items, each.parts, strict=True)
            parts = [respelt(part, self.source, vocabulary) if item.role == "text" else part for item, part in pairs]
            if parts != each.parts:
                yield replace(each, parts=parts)

    def _drafts(self, shown: list[Shown], targets: Sequence[str]) -> list[Drafts]:
        """Of a beam, those with the fewest faults. A sentence's respelt showing counts only if it does much better."""
        results = []
        for target, found in zip(targets, self._search(shown, targets), strict=True):
            decode, drafts = self.engine.vocabulary(target).decode, Drafts()
            for each, hypotheses in zip(shown, found, strict=True):
                own, best, flawless = list[Draft](), hypotheses[0].score, 0
                for tokens, score in hypotheses:
                    own.append(Draft(each, decode(tokens), score, (self.source, target)))
                    if (flawless := flawless + (not any(_faults(own[-1], best)))) == self.n_best:
                        break
                if len(own) > 1:
                    own.sort(key=partial(_faults, best=best))
                if each.sentence not in drafts or own[0].score > drafts[each.sentence][0].score + _MUCH_BETTER:
                    drafts[each.sentence] = own[: self.n_best]
            results.append(drafts)
        return results

    def _try_again(self, drafts: Drafts, target: str) -> None:
        """An item is first shown as it is, for the grammar around it. If it does not come through, it is hidden."""
        faulty = [own[0] for own in drafts.values() if own[0].lost or own[0].doubted or own[0].has_invented]
        again = [(draft, draft.shown.sentence.shown(self.engine.stand_ins, again=True)) for draft in faulty]
        if not (shown := [second for first, second in again if second.parts != first.shown.parts]):
            return
        for sentence, own in self._drafts(shown, [target])[0].items():
            first, second = drafts[sentence][0], own[0]
            if _faults(second, first.score) < _faults(first, first.score):
                drafts[sentence] = own

    def _search(self, shown: list[Shown], targets: Sequence[str]) -> list[list[list[Hypothesis]]]:
        texts = [each.text for each in shown]
        pivots = {code: pivot_for(self.via, self.source, code, self.engine.default_pivot) for code in targets}
        first_targets = list(dict.fromkeys(pivot or code for code, pivot in pivots.items()))
        first = dict(zip(first_targets, self._search_from(self.source, texts, first_targets), strict=True))
        found = dict(first)
        for pivot in dict.fromkeys(filter(None, pivots.values())):
            onward = [code for code in pivots if pivots[code] == pivot]
            halfway = [self.engine.vocabulary(pivot).decode(best.tokens) for best, *_ in first[pivot]]
            found.update(zip(onward, self._search_from(pivot, halfway, onward), strict=True))
        return [found[code] for code in targets]

    def _search_from(self, source: str, texts: list[str], targets: Sequence[str]) -> list[list[list[Hypothesis]]]:
        distinct = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        if not (texts and targets):
            return [[] for _ in targets]
        rows = list(map(self.engine.vocabulary(source).encode, distinct))
        return [
            [own[distinct[text]] for text in texts] for own in self.engine.search(rows, source, targets, self.search)
        ]

    def _influences(self, drafts: list[Draft], target: str) -> dict[Draft, Influences]:
        traced = {draft: own for draft in drafts if draft.written_words and (own := stretches_to_trace(draft))}
        if not traced:
            return {}
        reader, writer, sources, targets = self.engine.vocabulary(self.source), self.engine.vocabulary(target), [], []
        for draft, stretches in traced.items():
            text = draft.shown.text
            tokens = reader.encode(text)
            sources += [
                tokens,
                *(
                    _masked(tokens, reader, _non_space_bytes(text[:start]), _non_space_bytes(text[:end]))
                    for start, end in stretches
                ),
            ]
            targets += [writer.encode(draft.written)] * (1 + len(stretches))
        scored = zip(targets, self.engine.log_probs(sources, targets, self.source, target), strict=True)
        influences: dict[Draft, Influences] = {}
        for draft, stretches in traced.items():
            tokens, whole = next(scored)
            word_ends, sizes = (
                np.cumsum(list(map(_non_space_bytes, draft.written_words))),
                writer.non_space_bytes[tokens],
            )
            owners = np.minimum(np.searchsorted(word_ends, sizes.cumsum() - sizes, side="right"), len(word_ends) - 1)
            influences[draft] = {
                s: np.bincount(owners, whole - next(scored)[1], len(word_ends)).round(2) for s in stretches
            }
        return influences


def _faults(draft: Draft, best: float) -> tuple[int, bool, int, bool]:
    """For ranking. What is only doubted is not worth a translation that the model finds much less likely."""
    if draft.is_plain:
        return 0, False, 0, False
    return draft.lost, draft.score < best - _MUCH_WORSE, len(draft.doubted) + draft.has_invented, draft.is_reordered


def _non_space_bytes(text: str) -> int:
    return len("".join(text.split()).encode())


def _masked(tokens: list[int], vocabulary: Vocabulary, start: int, end: int) -> list[int]:
    """`start` and `end` count non-space bytes."""
    sizes = vocabulary.non_space_bytes[tokens]
    starts = sizes.cumsum() - sizes
    return np.where((starts + np.maximum(sizes, 1) > start) & (starts < end), MASK, tokens).tolist()
