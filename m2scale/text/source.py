"""From a line's items to the sentences that a model reads."""

import logging
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, cycle

from m2scale.data.vocabulary import Vocabulary
from m2scale.text.casing import case_of, usual_case
from m2scale.text.items import OPAQUE, Item, is_translatable
from m2scale.text.sentences import sentence_cuts, word_cuts
from m2scale.text.spans import STAND_INS, has_letters

log = logging.getLogger(__name__)

_WORD_FOR_OPAQUE = "Xx"  # sentence rules take it for a name


@dataclass(frozen=True, eq=False)
class Sentence:
    """A pair of tags that a cut goes through is closed and opened again there, by tags that write nothing."""

    items: list[Item]
    in_capitals: bool = False

    def untranslated(self) -> str:
        return "".join(item.wanted or item.text for item in self.items).strip()

    def shown(self, stand_ins: bool, for_all: bool = False) -> "Shown":
        """Opaque items get stand-ins, or else are left out. With `for_all`, numbers and terms get them too."""
        parts, unused = [], cycle(STAND_INS)
        worded = [
            n
            for n, item in enumerate(self.items)
            if item.role == "term" or (item.role == "text" and has_letters(item.text))
        ]
        for number, item in enumerate(self.items):
            is_aside = item.role in ("emoji", "tag") and not worded[0] < number < worded[-1]
            if item.role in OPAQUE and (is_aside or not stand_ins):
                parts.append(" ")
            else:
                hidden = item.role in OPAQUE or (for_all and item.role in ("number", "term"))
                parts.append(next(unused) if hidden else item.text)
        return Shown(self, parts)


@dataclass(frozen=True, eq=False)
class Shown:
    """A sentence as the model is given it."""

    sentence: Sentence
    parts: list[str]  # one for each item

    @property
    def text(self) -> str:
        return "".join(self.parts)

    def extent(self, first: int, end: int) -> tuple[int, int]:
        """Where in the text these items are."""
        edges = [0, *accumulate(map(len, self.parts))]
        return edges[first], edges[end]


def sentences_of(items: list[Item], language: str, vocabulary: Vocabulary, limit: int, split: bool) -> list[Sentence]:
    """None has over `limit` tokens. Without `split`, a line is cut only if it has."""

    def is_long(own: list[Item]) -> bool:
        return 4 * len(text := outline(own)) >= limit and len(vocabulary.encode(text)) > limit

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
        log.warning(
            "A sentence is longer than the %d tokens that the model was trained on, so its line is translated in %d "
            "pieces: %.40s…",
            *(limit, len(sentences), outline(items)),
            extra={"kind": "A sentence is longer than the model was trained on"},
        )
    return sentences


def outline(items: list[Item]) -> str:
    return "".join(map(_outline, items))


def _outline(item: Item) -> str:
    return _WORD_FOR_OPAQUE if item.role in OPAQUE else item.text


def cut(items: list[Item], places: Iterable[int], within_pairs: bool = True) -> list[list[Item]]:
    """At these places of the outline, unless one is inside something that is kept."""
    parts, pending, start, depth = [list[Item]()], deque(places), 0, 0
    for item in items:
        end, done = start + len(_outline(item)), 0
        while pending and (pending[0] < end or (pending[0] == start and item.role == "open")):
            at = pending.popleft() - start
            if (item.role == "text" or at == 0) and (within_pairs or not depth):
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
        items[n] = items[n]._replace(text=usual_case(items[n].text, case, vocabulary, opens))
    return Sentence(items, case == "capitals")
