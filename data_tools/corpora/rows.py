"""What every reader gives, and the refusals that they share."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from data_tools.corpora.sources import Source
from m2scale.errors import UserError

PEEKED_ROWS = 1000  # how far into a file its languages and its form are looked for
EXPECTED = {
    "tsv": "tab-separated text with one column for each language, or with a header or the key 'columns' to name theirs",
    "jsonl": 'JSON Lines such as {"translation": {"en": "...", "de": "..."}}',
    "parquet": "Parquet with a 'translation' column, or a text column for each language",
    "tmx": "TMX with translation units",
}


class Row(NamedTuple):
    line: int  # from 1; in Parquet and TMX, the record's number
    texts: Sequence[str]  # in the order of the source's languages
    document: str | None = None
    malformed: str | None = None  # the line itself, if it could not be split into its languages


def missing_language(source: Source, codes: list[str]) -> UserError:
    if named := [name for name in source.columns if isinstance(name, str)]:
        found = ", ".join(codes[:20]) or "none"
        return UserError(f"{source.files[0]} should have the columns {', '.join(named)}, but has: {found:.300}.")
    wanted, found = ", ".join(source.languages), ", ".join(codes[:20]) or "none"
    return UserError(f"{source.files[0]} should have the languages {wanted}, but has: {found}. Correct 'languages'.")


def unless_mostly_malformed(rows: Iterator[Row], source: Source) -> Iterator[Row]:
    """The rows, unless most of the first ones are malformed, which means that the format is wrong."""
    first = list(islice(rows, PEEKED_ROWS))
    malformed = [row for row in first if row.malformed is not None]
    if 2 * len(malformed) > len(first):
        raise UserError(
            f"{source.files[0]}, line {malformed[0].line}: this and most other lines are not "
            f"{EXPECTED[source.format]} ({', '.join(source.languages)}): {malformed[0].malformed!r:.80}"
        )
    return chain(first, rows)
