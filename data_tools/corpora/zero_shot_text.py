"""Finds held-out sentence pairs for a model's zero-shot directions, on which their routes can be compared."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache

from data_tools.corpora.readers import read_rows
from data_tools.corpora.sources import Source
from m2scale.languages.coverage import Coverage
from m2scale.languages.direction import Direction, directions_among

# Directions grow with the square of the languages, so with many of them each gets fewer sentences, down to a floor.
_TOTAL_SENTENCES, _MIN_SENTENCES = 200_000, 100

SentencePairs = list[tuple[str, str]]


def zero_shot_text(
    coverage: Coverage, sources: Sequence[Source], limit: int, settled: Collection[str] = ()
) -> dict[Direction, SentencePairs]:
    """Up to `limit` evenly spaced pairs for each zero-shot direction that has a pivot and some text.

    Where no source has both languages, rows with the same hub sentence are joined, since a multi-way set is often
    listed as one corpus for each language. Directions among the `settled` languages are left out.
    """
    languages, holders = set(coverage.languages), defaultdict(list)
    for source in sources:
        for pair in directions_among([code for code in source.languages if code in languages]):
            holders[pair].append(source)

    @cache
    def rows(source: Source) -> list[Sequence[str]]:
        return [row.texts for row in read_rows(source) if row.malformed is None]

    def listed(pair: Direction) -> SentencePairs:
        pairs = []
        for source in holders.get(pair, ()):
            first, second = map(source.languages.index, pair)
            pairs += [(row[first], row[second]) for row in rows(source)]
        return [texts for texts in pairs if all(map(str.strip, texts))]

    @cache
    def by_hub_sentence(hub: str, language: str) -> dict[str, str]:
        return dict(listed(Direction(hub, language)))

    def joined(pair: Direction, hub: str) -> SentencePairs:
        first, second = (by_hub_sentence(hub, code) for code in pair)
        return [(text, second[sentence]) for sentence, text in first.items() if sentence in second]

    candidates = directions_among(sorted({pair.source for pair in holders})) if limit else []
    hubs = {pair: hub for pair in candidates if not set(pair) <= set(settled) and (hub := coverage.pivot_hub(pair))}
    limit, found = min(limit, max(_MIN_SENTENCES, _TOTAL_SENTENCES // max(1, len(hubs)))), {}
    for pair, hub in hubs.items():
        texts = listed(pair) or joined(pair, hub)
        if count := min(limit, len(texts)):
            found[pair] = [texts[n * len(texts) // count] for n in range(count)]
    return found
