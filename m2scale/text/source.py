"""From a line's items to the sentences that a model reads."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, cycle

from m2scale.data.vocabulary import Vocabulary
from m2scale.text.accelerators import Accelerator
from m2scale.text.basic_spans import STAND_INS
from m2scale.text.casing import case_of, usual_case
from m2scale.text.glossary import Glossary
from m2scale.text.items import OPAQUE, Item, is_translatable, items_of
from m2scale.text.layout import NO_SYNTAX, Choice, Segment, Syntax, segments_of
from m2scale.text.sentences import sentence_cuts, word_cuts
from m2scale.text.spans import has_letters

log = logging.getLogger(__name__)

_WORD_FOR_OPAQUE = "Xx"  # sentence rules take it for a name
_COPIED = ("address", "placeholder")
_MOST_TO_COPY = 120  # characters in a sentence


@dataclass(eq=False)
class Sentence:
    """A pair of tags that a cut goes through is closed and opened again there, by tags that write nothing."""

    items: list[Item]
    in_capitals: bool = False
    before: str = ""  # copied, such as a list marker
    after: str = ""  # copied in place of the space between two sentences
    syntax: Syntax = NO_SYNTAX
    accelerator: Accelerator | None = None
    warning: str = ""
    branches: dict[int, list[list["Sentence"]]] = field(default_factory=dict)  # of the choices, by their tokens

    @cached_property
    def is_plain(self) -> bool:
        return all(item.role == "text" for item in self.items)

    @cached_property
    def is_translatable(self) -> bool:
        return is_translatable(self.items)

    def untranslated(self) -> str:
        return "".join(item.wanted or self.syntax.escaped(item.text) for item in self.items).strip()

    def with_branches(self) -> Iterator["Sentence"]:
        """Itself and all the sentences inside it, the innermost first."""
        for sentence in (own for choice in self.branches.values() for branch in choice for own in branch):
            yield from sentence.with_branches()
        yield self

    def shown(self, stand_ins: bool, again: bool = False) -> "Shown":
        """A model with stand-ins gets them for the opaque items, and `again` for numbers and terms too.

        Any other model is given short opaque items to copy, and `again` they are left out.
        """
        if self.is_plain:
            return Shown(self, [item.text for item in self.items])
        parts, unused = [], cycle(STAND_INS)
        worded = [
            n
            for n, item in enumerate(self.items)
            if item.role == "term" or (item.role == "text" and has_letters(item.text))
        ]
        is_short = sum(len(item.text) for item in self.items if item.role in _COPIED) <= _MOST_TO_COPY
        for number, item in enumerate(self.items):
            is_aside = item.role in ("emoji", "tag") and not worded[0] < number < worded[-1]
            if item.role in OPAQUE and (is_aside or not stand_ins):
                is_copied = item.role in _COPIED and is_short and not again and item.text.isprintable()
                parts.append(item.text if is_copied else " ")
            else:
                hidden = item.role in OPAQUE or (again and stand_ins and item.role in ("number", "term"))
                parts.append(next(unused) if hidden else item.text)
        return Shown(self, parts, stand_ins)


@dataclass(frozen=True, eq=False)
class Shown:
    """A sentence as the model is given it."""

    sentence: Sentence
    parts: list[str]  # one for each item
    stand_ins: bool = False  # whether the model knows them

    @property
    def text(self) -> str:
        return "".join(self.parts)

    def extent(self, first: int, end: int) -> tuple[int, int]:
        """Where in the text these items are."""
        return self._edges[first], self._edges[end]

    @cached_property
    def _edges(self) -> list[int]:
        return [0, *accumulate(map(len, self.parts))]


@dataclass(frozen=True)
class Reader:
    """Cuts the lines of one language into sentences of at most `limit` tokens."""

    language: str
    vocabulary: Vocabulary
    limit: int
    split: bool = True
    glossary: Glossary | None = None

    def sentences(self, line: str) -> list[Sentence]:
        return self._of_segments(segments_of(line, self.language, lambda: self.vocabulary.word_ranks))

    def _of_segments(self, segments: list[Segment]) -> list[Sentence]:
        return [sentence for segment in segments for sentence in self._of_segment(segment)]

    def _of_segment(self, segment: Segment) -> list[Sentence]:
        items, syntax = items_of(segment.text, self.glossary, self.language), segment.syntax
        if syntax.tokens:
            items = [item._replace(text=syntax.as_source(item.text)) if item.role in OPAQUE else item for item in items]
        if is_translatable(items):
            sentences = sentences_of(items, self.language, self.vocabulary, self.limit, self.split)
        else:
            sentences = [Sentence(items)]
        sentences[0].before, sentences[-1].after = segment.before, segment.after
        if segment.accelerator:
            _give_accelerator(sentences, segment.accelerator)
        for sentence in sentences if syntax is not NO_SYNTAX else ():
            sentence.syntax = syntax
            for number in syntax.numbers_in("".join(item.wanted for item in sentence.items)):
                if isinstance(choice := syntax.tokens[number], Choice):
                    sentence.branches[number] = list(map(self._of_segments, choice.branches))
        return sentences


def sentences_of(items: list[Item], language: str, vocabulary: Vocabulary, limit: int, split: bool) -> list[Sentence]:
    """None has over `limit` tokens. Without `split`, a line is cut only if it has."""

    def is_long(own: list[Item]) -> bool:
        return len((text := outline(own)).encode()) >= limit and len(vocabulary.encode(text)) > limit

    parts = cut(items, sentence_cuts(outline(items), language)) if split or is_long(items) else [items]
    sentences = []
    for whole in (_recased(part, language, vocabulary) for part in parts):
        pieces = (
            cut(whole.items, word_cuts(outline(whole.items), vocabulary, limit))
            if is_long(whole.items)
            else [whole.items]
        )
        sentences += [Sentence(piece, whole.in_capitals) for piece in pieces]
    if len(sentences) > len(parts):
        sentences[0].warning = f"A sentence is over the model's {limit} tokens, so it was translated in pieces."
        log.warning(sentences[0].warning, extra={"kind": "A sentence is longer than the model was trained on"})
    return sentences


def outline(items: list[Item]) -> str:
    return "".join(map(_outline, items))


def _outline(item: Item) -> str:
    return _WORD_FOR_OPAQUE if item.role in OPAQUE else item.text


def cut(items: list[Item], places: Iterable[int]) -> list[list[Item]]:
    """At these places of the outline. A cut inside something that is kept moves to its start."""
    parts, pending, start, depth = [list[Item]()], deque(places), 0, 0
    if not pending:
        return [items]
    for item in items:
        end, done = start + len(_outline(item)), 0
        while pending and (pending[0] < end or (pending[0] == start and item.role == "open")):
            at = (pending.popleft() - start) * (item.role == "text")
            if at > done or (parts[-1] and parts[-1][-1].role != "open" and not done):
                parts[-1] += [Item("text", item.text[done:at])] * (at > done) + [Item("close", "")] * depth
                parts.append([Item("open", "")] * depth)
                done = at
        parts[-1].append(Item("text", item.text[done:]) if done else item)
        start, depth = end, depth + (item.role == "open") - (item.role == "close")
    return [part for part in parts if part]


def _recased(items: list[Item], language: str, vocabulary: Vocabulary) -> Sentence:
    worded = [n for n, item in enumerate(items) if item.role in ("text", "term") and has_letters(item.text)]
    case = case_of(" ".join(items[n].text for n in worded), language)
    if not (case and is_translatable(items)):
        return Sentence(items)
    items = list(items)
    for n in worded:
        opens = n == worded[0] and not any(item.role in ("number", "placeholder") for item in items[:n])
        items[n] = items[n]._replace(text=usual_case(items[n].text, case, language, vocabulary, opens))
    return Sentence(items, case == "capitals")


def _give_accelerator(sentences: list[Sentence], accelerator: Accelerator) -> None:
    """A label of several sentences has its access key in the one that was marked."""
    before = accelerator.before
    for sentence in sentences:
        text = "".join(item.text for item in sentence.items).strip()
        if sentence is sentences[-1] or not before.startswith(text):
            sentence.accelerator = accelerator._replace(before=before)
            return
        before = before.removeprefix(text).lstrip()
