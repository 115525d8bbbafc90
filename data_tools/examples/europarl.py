"""Europarl's English-French speeches, in order, from the ConcoDisco release. A document is one speaker's turn."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import parse

from data_tools.corpora.lines import open_bytes
from data_tools.examples.splits import write_lines
from m2scale.errors import UserError

_TRAINING_DAYS = """
    01-01-15 01-01-16 01-01-17 01-01-18 01-01-31 01-02-01 01-02-12 01-02-13 01-02-14 01-02-15 01-02-28 01-03-01 01-03-12
    01-03-13 01-03-14 01-03-15 01-04-02 01-04-03 01-04-04 01-04-05 01-05-02 01-05-03 01-05-14 01-05-16 01-05-17 01-05-30
    01-05-31 01-06-11 01-06-12 01-06-13 01-06-14 01-07-02 01-07-03 01-07-04 01-07-05 01-09-03 01-09-04 01-09-05 01-09-06
    01-09-12 01-09-19 01-09-20 01-10-01 01-10-02 01-10-03 01-10-04 01-10-22 01-10-23 01-10-24 01-10-25 01-11-12 01-11-13
    01-11-14 01-11-15 01-11-28 01-11-29 01-12-10 01-12-11 01-12-12 01-12-13 01-12-17 02-01-14 02-01-15 02-01-16 02-01-17
    02-02-04 02-02-05 02-02-06 02-02-07 02-02-27 02-02-28 02-03-11 02-03-12 02-03-13 02-03-14 02-03-20 02-04-08 02-04-09
    02-04-10 02-04-11 02-04-24 02-04-25 02-05-13 02-05-14 02-05-15 02-05-16 02-05-29 02-05-30 02-06-10 02-06-11 02-06-12
    02-06-13 02-07-01 02-07-02 02-07-03 02-07-04 02-09-02 02-09-03 02-09-04 02-09-05 02-09-23 02-09-24 02-09-25 02-09-26
    02-10-09 02-10-10 02-10-21 02-10-22 02-10-23 02-10-24 02-11-06 02-11-18 02-11-19 02-11-20
"""


class Split(NamedTuple):
    days: str  # the sittings, each of which is one file
    every: int  # it takes one turn in this many, so that a small set has many topics
    rows: int


SPLITS = {
    "train": Split(_TRAINING_DAYS, 1, 250_000),
    "valid": Split("00-10-02 00-10-03 00-10-04 00-10-05 00-10-06 00-10-23 00-10-24", 12, 1000),
    "test": Split("00-11-13 00-11-14 00-11-15 00-11-16 00-11-17 00-11-29", 12, 1000),
}


def build(source: str, out: Path) -> None:
    for name, split in SPLITS.items():
        turns = chain.from_iterable(_turns(source, day) for day in split.days.split())
        records = list(islice(chain.from_iterable(islice(turns, 0, None, split.every)), split.rows))
        if len(records) < split.rows:
            raise UserError(f"The files in {source} give {len(records):,} rows for {name}, of {split.rows:,} needed.")
        write_lines(out / f"{name}.jsonl.gz", (json.dumps(record, ensure_ascii=False) for record in records))


def _turns(source: str, day: str) -> Iterator[list[dict[str, Any]]]:
    """Each turn's records, without those that lack a side."""
    with open_bytes(location := f"{source}/ep-{day}.xml") as file:
        try:
            sitting = parse(file)
        except (ParseError, DefusedXmlException) as error:
            raise UserError(f"{location} is damaged or cut short: {error}. Fetch it again.") from None
    for number, turn in enumerate(sitting.iter("Speaker")):
        pairs = ({code: _text(chunk.find(code)) for code in ("en", "fr")} for chunk in turn.iter("ParallelChunk"))
        yield [{"document": f"{day}/{number}", "translation": pair} for pair in pairs if all(pair.values())]


def _text(side: Element | None) -> str:
    """The files indent what an annotation holds, which would otherwise put a space before a comma."""
    if side is None:
        return ""
    parts = ("".join(annotation.itertext()).strip() + (annotation.tail or "") for annotation in side)
    return " ".join("".join([side.text or "", *parts]).split())
