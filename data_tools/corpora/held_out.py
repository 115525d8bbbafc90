"""Reads held-out text for scoring. Nothing is cleaned, so the scores are those of the files as they are."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations, permutations
from os.path import commonprefix
from typing import NamedTuple

from data_tools.corpora.readers import read_rows
from data_tools.corpora.rows import Row
from data_tools.corpora.sources import Source
from m2scale import storage
from m2scale.config.pack import PICTURE
from m2scale.errors import UserError
from m2scale.languages.direction import Direction
from m2scale.media.synthesis import speak


class HeldOut(NamedTuple):
    sources: list[str]
    references: list[str]
    documents: list[str | None]
    pictures: list[str]


def read_test_sets(sources: Iterable[Source], languages: Collection[str]) -> dict[Direction, HeldOut]:
    """The test text of every direction among `languages` that some source has."""
    texts: dict[Direction, HeldOut] = defaultdict(lambda: HeldOut([], [], [], []))
    for number, source in enumerate(sources):
        rows = list(read_rows(source))
        if not rows:
            raise UserError(f"{source.files[0]} has no lines to score.")
        if malformed := [row.line for row in rows if row.malformed is not None]:
            raise UserError(f"{source.files[0]}, line {malformed[0]}: this does not have one text for each language.")
        if source.voices and source.media in languages:
            rows = [_synthesized(row, source) for row in rows]
        known = [(place, code) for place, code in enumerate(source.languages) if code in languages]
        picture = source.languages.index(PICTURE) if PICTURE in source.languages else None
        for (first, from_code), (second, to_code) in (combinations if source.is_one_way else permutations)(known, 2):
            test = texts[Direction(from_code, to_code)]
            test.sources.extend(row.texts[first] for row in rows)
            test.references.extend(row.texts[second] for row in rows)
            test.documents.extend(row.document and f"{number} {row.document}" for row in rows)
            test.pictures.extend("" if picture is None else row.texts[picture] for row in rows)
    return dict(texts)


def _synthesized(row: Row, source: Source) -> Row:
    texts, place = list(row.texts), source.languages.index(source.media)
    texts[place] = texts[place].strip() and speak(texts[place], source.voices)
    return row._replace(texts=texts)


def identify(sources: Sequence[Source], name: str | None) -> tuple[str, str]:
    """A test set's name, by default what its files' names start with; and a hash of its text."""
    texts = [
        sorted((code, [row.texts[n] for row in rows]) for n, code in enumerate(source.languages))
        for source in sources
        if (rows := list(read_rows(source)))
    ]
    stems = [storage.file_name(file).split(".")[0] for source in sources for file in source.files]
    shared = re.sub(r"[^\w-]+", "-", commonprefix(stems)).strip("_-")[:60]  # noqa: RUF071
    return name or shared or "test", storage.digest(json.dumps(texts).encode())
