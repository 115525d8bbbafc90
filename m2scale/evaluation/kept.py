"""The share of the sources' numbers, placeholders, tags and terms that their translations hold."""

from collections import Counter
from collections.abc import Sequence

from m2scale.text.glossary import Glossary, term_key
from m2scale.text.items import clean, tags_in, without_tags
from m2scale.text.numbers import lost_spans
from m2scale.text.spans import find_spans


def kept_shares(
    sources: Sequence[str], translations: Sequence[str], glossary: Glossary | None, languages: Sequence[str] = ("", "")
) -> dict[str, float]:
    """The share kept of each kind that the sources have. Addresses and emoji count as placeholders."""
    wanted, lost = Counter[str](), Counter[str]()
    for source, translation in zip(map(clean, sources), map(clean, translations), strict=True):
        text, output, tags = without_tags(source), without_tags(translation), Counter(tags_in(source))
        terms = [term for _, _, term in glossary.find(text)] if glossary else []
        spans = [_group(span.kind) for span in find_spans(text, languages[0])]
        wanted.update(spans, tags=tags.total(), terms=len(terms))
        lost.update(_group(kind) for kind, _ in lost_spans(text, output, *languages))
        lost["tags"] += (tags - Counter(tags_in(translation))).total()
        lost["terms"] += sum(_spaced(term) not in _spaced(output) for term in terms)
    return {kind: 1 - lost[kind] / count for kind, count in sorted(wanted.items()) if count}


def _group(kind: str) -> str:
    return "numbers" if kind == "number" else "placeholders"


def _spaced(text: str) -> str:
    return f" {' '.join(term_key(text))} "
