"""Puts what a draft lacks, and the source's tags, where they belong.

A stretch of the source has translated into those words whose probability falls when the stretch is masked. That needs
no attention map, and so works through any bridge.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import regex

from m2scale.text.draft import Draft, Word
from m2scale.text.items import Item

Stretch = tuple[int, int]  # of the text that the model was shown
Influences = Mapping[Stretch, np.ndarray]  # for each word that it wrote: the log-probability lost without the stretch

_LEAST_INFLUENCE = 0.7  # below it, a term was left out, and not translated as something else
_FOR_A_TERM, _FOR_A_TAG = 0.5, 0.15  # a word belongs to a stretch from this share of the greatest influence
_LAST_WORD = regex.compile(r"(?r)\w+")


class _Pair(NamedTuple):
    open: int
    close: int
    inner: list["_Pair"]


def stretches_to_trace(draft: Draft) -> list[Stretch]:
    if draft.is_plain or draft.is_copy:
        return []
    stretches = [_word_before(draft, number) for number in draft.missing]
    stretches += [draft.shown.extent(n, n + 1) for n in draft.missing if draft.items[n].role == "term"]
    pending = [_pairs(draft.items)]
    while pending:
        outer = pending.pop()
        stretches += [draft.shown.extent(p.open, p.close) for p in outer.inner if not _fills(draft, p, outer)]
        pending += outer.inner
    return [stretch for stretch in dict.fromkeys(stretches) if stretch and draft.shown.text[slice(*stretch)].strip()]


def complete(draft: Draft, influences: Influences) -> str:
    """The translation, with everything in it."""
    if draft.is_copy:
        return draft.shown.sentence.untranslated()
    for number in draft.missing:
        draft.replace(*_place_for(draft, number, influences), number)
    if not draft.is_plain:
        draft.words = _tagged(draft, _pairs(draft.items), draft.words, influences)
    return draft.text()


def _place_for(draft: Draft, number: int, influences: Influences) -> tuple[int, int]:
    """The words that a missing item replaces; or the gap that it goes into."""
    item, words = draft.items[number], draft.words
    if item.role == "term" and draft.shown.parts[number] == item.text:
        pull = _pull(words, influences.get(draft.shown.extent(number, number + 1)))
        pull[[not word.is_free for word in words]] = -np.inf
        if words and pull.max() > _LEAST_INFLUENCE:
            return _best_run(pull - _FOR_A_TERM * pull.max(), len(item.text.split()) + 1)
    gap = _gap_for(draft, number, influences)
    return gap, gap


def _gap_for(draft: Draft, number: int, influences: Influences) -> int:
    words, (start, end), text = draft.words, draft.shown.extent(number, number + 1), draft.shown.text
    if not any(map(str.isalnum, text[end:])):
        ending = len(words)
        while text[end:].strip() and ending and words[ending - 1].item is None and words[ending - 1].text in ".!?…。":
            ending -= 1
        return ending
    gap = 0
    if (before := _word_before(draft, number)) and words:
        pull = _pull(words, influences.get(before))
        gap = 1 + int(pull.argmax()) if pull.max() > _LEAST_INFLUENCE else round(len(words) * start / len(text))
    while gap < len(words):  # past the rest of that word, its comma, and the items that came before this one
        word = words[gap]
        joined = gap and not word.spaced and (word.text.isalnum() or word.text in text[:start].rstrip()[-1:] + "-'’")
        if not (joined or (word.item is not None and word.item < number)):
            break
        gap += 1
    return gap


def _word_before(draft: Draft, number: int) -> Stretch | None:
    found = _LAST_WORD.search(draft.shown.text[: draft.shown.extent(number, number)[0]])
    return found.span() if found else None


def _pull(words: list[Word], influence: np.ndarray | None) -> np.ndarray:
    return np.array([0.0 if influence is None or word.place is None else influence[word.place] for word in words])


def _best_run(gains: np.ndarray, longest: int) -> tuple[int, int]:
    """The neighbouring words with the greatest sum; one at least."""
    sums = np.concatenate([[0], np.maximum(gains, -1e6).cumsum()])
    lengths = np.arange(len(sums)) - np.arange(len(sums))[:, None]
    totals = np.where((lengths > 0) & (lengths <= longest), sums - sums[:, None], -np.inf)
    first, end = np.unravel_index(totals.argmax(), totals.shape)
    return int(first), int(end)


def _pairs(items: list[Item]) -> _Pair:
    """The sentence itself is the outermost."""
    opened = [(-1, list[_Pair]())]
    for number, item in enumerate(items):
        if item.role == "open":
            opened.append((number, []))
        elif item.role == "close":
            first, inner = opened.pop()
            opened[-1][1].append(_Pair(first, number, inner))
    return _Pair(-1, len(items), opened[0][1])


def _outside(draft: Draft, pair: _Pair, outer: _Pair) -> Iterator[str]:
    for items in (draft.items[outer.open + 1 : pair.open], draft.items[pair.close + 1 : outer.close]):
        yield "".join(item.text if item.role in ("text", "open", "close") else "x" for item in items).strip()


def _fills(draft: Draft, pair: _Pair, outer: _Pair) -> bool:
    return len(outer.inner) == 1 and not any(map(str.isalnum, "".join(_outside(draft, pair, outer))))


def _tagged(draft: Draft, outer: _Pair, words: list[Word], influences: Influences) -> list[Word]:
    """The words of `outer`, with the tags inside it. Each pair gets a run of its own, so all are well nested."""
    taken, runs = np.zeros(len(words), bool), {}
    gains = {pair.open: _gains(draft, pair, outer, words, influences) for pair in outer.inner}
    # A pair that goes on in another sentence must have this one's edge, and chooses first. Then the surest do.
    edges = {p.open: (not draft.items[p.open].wanted, not draft.items[p.close].wanted) for p in outer.inner}
    for pair in sorted(outer.inner, key=lambda p: (not any(edges[p.open]), -gains[p.open].max(initial=0))):
        free, (at_start, at_end) = np.where(taken, -np.inf, gains[pair.open]), edges[pair.open]
        if at_start or at_end:
            sums = np.concatenate([[0], np.maximum(free if at_start else free[::-1], -1e6).cumsum()])
            count = len(words) if at_start and at_end else int(sums.argmax())
            runs[pair.open] = (0, count) if at_start else (len(words) - count, len(words))
        else:
            runs[pair.open] = _best_run(free, len(words)) if not taken.all() else (len(words), len(words))
        taken[slice(*runs[pair.open])] = True
    result, place = list[Word](), 0
    for pair in sorted(outer.inner, key=lambda p: (not edges[p.open][0], edges[p.open][1], runs[p.open], p.open)):
        first, end = (max(place, edge) for edge in runs[pair.open])
        inside = _tagged(draft, pair, words[first:end], influences) or [Word("", False)]
        inside[0].opening = draft.items[pair.open].wanted + inside[0].opening
        inside[-1].closing += draft.items[pair.close].wanted
        result, place = [*result, *words[place:first], *inside], end
    return result + words[place:]


def _gains(draft: Draft, pair: _Pair, outer: _Pair, words: list[Word], influences: Influences) -> np.ndarray:
    """What each word adds to the run that the pair holds."""
    is_word = np.array([word.item is not None or word.text[:1].isalnum() for word in words], bool)
    if _fills(draft, pair, outer):
        before, after = _outside(draft, pair, outer)
        return np.where(_edges(is_word, bool(before), bool(after)), -1.0, 1.0)
    pull = np.maximum(0, _pull(words, influences.get(draft.shown.extent(pair.open, pair.close))))
    has_text = any(item.role == "text" and item.text.strip() for item in draft.items[pair.open : pair.close])
    gains = pull - _FOR_A_TAG * pull.max(initial=0) - 1e-3 if has_text else np.full(len(words), -1.0)
    for number, word in enumerate(words):
        if word.item is not None:
            gains[number] = 100 if pair.open < word.item < pair.close else -100
    return gains


def _edges(is_word: np.ndarray, leading: bool, trailing: bool) -> np.ndarray:
    """The punctuation before the first word, and after the last."""
    return (leading & (is_word.cumsum() == 0)) | (trailing & (is_word[::-1].cumsum()[::-1] == 0))
