"""The share of the sources' numbers, placeholders, tags and terms that their translations hold."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from m2scale.text.glossary import Glossary, term_key
from m2scale.text.items import clean, tags_in, without_tags
from m2scale.text.spans import spans_of


def kept_shares(sources: Sequence[str], translations: Sequence[str], glossary: Glossary | None) -> dict[str, float]:
    """Only for the kinds that the sources have. Addresses and emoji count as placeholders."""
    outcomes = defaultdict[str, list[bool]](list)
    for source, translation in zip(map(clean, sources), map(clean, translations), strict=True):
        wanted, found = _things(source), _things(translation)
        for (kind, text), count in wanted.items():
            outcomes[kind] += [n < found[kind, text] for n in range(count)]
        for _, _, term in glossary.find(without_tags(source)) if glossary else ():
            outcomes["terms"].append(_spaced(term) in _spaced(without_tags(translation)))
    return {kind: sum(own) / len(own) for kind, own in sorted(outcomes.items())}


def _things(line: str) -> Counter[tuple[str, str]]:
    spans = spans_of(without_tags(line)).elements()
    things = Counter(("numbers" if kind == "number" else "placeholders", text) for kind, text in spans)
    return things + Counter(("tags", tag) for tag in tags_in(line))


def _spaced(text: str) -> str:
    return f" {' '.join(term_key(text))} "
