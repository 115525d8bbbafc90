"""Lines in, lines out: all that happens to text around a model's search."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from m2scale.data.vocabulary import MASK, Vocabulary
from m2scale.errors import UserError
from m2scale.search.beam import Search
from m2scale.search.stepper import Hypothesis
from m2scale.text.draft import Draft
from m2scale.text.glossary import Glossary
from m2scale.text.items import clean, is_translatable, items_of
from m2scale.text.placing import Influences, complete, stretches_to_trace
from m2scale.text.sentences import sentence_cuts, word_cuts
from m2scale.text.source import Sentence, Shown, cut, outline, sentences_of
from m2scale.text.spelling import respelt
from m2scale.text.translation import Translation, best_joined

_MUCH_BETTER = 0.1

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

    def vocabulary(self, language: str) -> Vocabulary: ...

    def search(self, rows: Rows, source: str, targets: Sequence[str], search: Search) -> list[list[list[Hypothesis]]]:
        """For each target and row, its hypotheses, best first."""
        ...

    def log_probs(self, sources: Rows, targets: Rows, source: str, target: str) -> list[np.ndarray]:
        """For each pair of rows, that of each target token."""
        ...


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
        for language in (self.source, *targets, self.via or self.source):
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
        items = items_of(clean(line), self.glossary)
        if not is_translatable(items):
            return [Sentence(items)]
        return sentences_of(items, self.source, self.engine.vocabulary(self.source), self.engine.max_tokens, self.split)

    def parts(self, line: str) -> list[str]:
        """The line in pieces that can be translated one by one, for a server that takes a few at a time."""
        items, vocabulary = items_of(clean(line), self.glossary), self.engine.vocabulary(self.source)
        sentences = cut(items, sentence_cuts(outline(items), self.source), within_pairs=False)
        pieces = (cut(own, word_cuts(outline(own), vocabulary, self.engine.max_tokens), False) for own in sentences)
        return ["".join(item.text or item.wanted for item in piece) for own in pieces for piece in own]

    def translate_sentences(
        self, sentences: list[Sentence], targets: Sequence[str]
    ) -> dict[str, dict[Sentence, list[Translation]]]:
        wanted = {each: each.shown(self.engine.stand_ins) for each in sentences if is_translatable(each.items)}
        unchanged, results = {s: [Translation(s.untranslated(), 0.0)] for s in sentences if s not in wanted}, {}
        shown = [*wanted.values(), *self._guesses(wanted.values())]
        for target, drafts in zip(targets, self._drafts(shown, targets), strict=True):
            if self.engine.stand_ins:
                self._try_again(drafts, target)
            influences = self._influences([draft for own in drafts.values() for draft in own], target)
            results[target] = unchanged | {
                sentence: [Translation(complete(draft, influences.get(draft, {})), draft.score) for draft in own]
                for sentence, own in drafts.items()
            }
        return results

    def _guesses(self, shown: Iterable[Shown]) -> Iterator[Shown]:
        """Those with likely typos, without them."""
        vocabulary = self.engine.vocabulary(self.source)
        for each in shown if self.respell else ():
            pairs = zip(each.sentence.items, each.parts, strict=True)
            parts = [respelt(part, self.source, vocabulary) if item.role == "text" else part for item, part in pairs]
            if parts != each.parts:
                yield Shown(each.sentence, parts)

    def _drafts(self, shown: list[Shown], targets: Sequence[str]) -> list[Drafts]:
        """Of a beam, those that have lost least. A sentence's second showing counts only if it does much better."""
        results = []
        for target, found in zip(targets, self._search(shown, targets), strict=True):
            decode, drafts = self.engine.vocabulary(target).decode, Drafts()
            for each, hypotheses in zip(shown, found, strict=True):
                own: list[Draft] = []
                for tokens, score in hypotheses:
                    if sum(not draft.lost for draft in own) < self.n_best:
                        own.append(Draft(each, decode(tokens), score))
                own.sort(key=lambda draft: draft.lost)
                if each.sentence not in drafts or own[0].score > drafts[each.sentence][0].score + _MUCH_BETTER:
                    drafts[each.sentence] = own[: self.n_best]
            results.append(drafts)
        return results

    def _try_again(self, drafts: Drafts, target: str) -> None:
        """A number or a term is first shown as it is, for the grammar around it. If it is lost, it gets a stand-in."""
        again = [(own[0], sentence.shown(True, for_all=True)) for sentence, own in drafts.items() if own[0].lost]
        (second,) = self._drafts([shown for draft, shown in again if shown.parts != draft.shown.parts], [target])
        drafts |= {sentence: own for sentence, own in second.items() if own[0].lost < drafts[sentence][0].lost}

    def _search(self, shown: list[Shown], targets: Sequence[str]) -> list[list[list[Hypothesis]]]:
        texts = [each.text for each in shown]
        if self.via in (None, self.source):
            return self._search_from(self.source, texts, targets)
        assert self.via is not None
        (first,), onward = self._search_from(self.source, texts, [self.via]), [t for t in targets if t != self.via]
        halfway = [self.engine.vocabulary(self.via).decode(best.tokens) for best, *_ in first]
        found = dict(zip(onward, self._search_from(self.via, halfway, onward), strict=True))
        return [found.get(target, first) for target in targets]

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
                *(_masked(tokens, reader, _ink(text[:start]), _ink(text[:end])) for start, end in stretches),
            ]
            targets += [writer.encode(draft.written)] * (1 + len(stretches))
        scored = zip(targets, self.engine.log_probs(sources, targets, self.source, target), strict=True)
        influences: dict[Draft, Influences] = {}
        for draft, stretches in traced.items():
            tokens, whole = next(scored)
            word_ends, sizes = np.cumsum(list(map(_ink, draft.written_words))), writer.ink[tokens]
            owners = np.minimum(np.searchsorted(word_ends, sizes.cumsum() - sizes, side="right"), len(word_ends) - 1)
            influences[draft] = {
                s: np.bincount(owners, whole - next(scored)[1], len(word_ends)).round(2) for s in stretches
            }
        return influences


def _ink(text: str) -> int:
    return len("".join(text.split()).encode())


def _masked(tokens: list[int], vocabulary: Vocabulary, start: int, end: int) -> list[int]:
    """`start` and `end` count ink."""
    sizes = vocabulary.ink[tokens]
    starts = sizes.cumsum() - sizes
    return np.where((starts + np.maximum(sizes, 1) > start) & (starts < end), MASK, tokens).tolist()
