"""Europarl v7 in the published experiment's size and languages. No two training pairs share an English sentence."""

from collections.abc import Iterator
from pathlib import Path

from data_tools.corpora.readers import read_rows
from data_tools.corpora.sources import Source
from data_tools.examples.splits import text_hash, write_held_out, write_lines

LANGUAGES = ("de", "fi", "fr")
PAIRS, HELD_OUT = 500_000, 2000
RESERVED = 100  # one English sentence in this many is never trained on, and the held-out sets come from those


def build(source: str, out: Path) -> None:
    reserved: dict[str, dict[str, str]] = {code: {} for code in LANGUAGES}
    for place, code in enumerate(LANGUAGES):
        training: dict[str, str] = {}
        for text, translation in _pairs(source, code):
            rest, remainder = divmod(text_hash(text), RESERVED)
            if not remainder:
                reserved[code].setdefault(text, translation)
            elif rest % len(LANGUAGES) == place:
                training.setdefault(text, translation)
        chosen = sorted(training, key=text_hash)[:PAIRS]
        write_lines(out / f"train.en-{code}.tsv.gz", (f"{text}\t{training[text]}" for text in chosen))
    write_held_out(out, reserved, HELD_OUT)


def _pairs(source: str, code: str) -> Iterator[list[str]]:
    """Those with text on both sides."""
    files = tuple(f"{source}/{code}-en.tgz/europarl-v7.{code}-en.{side}" for side in ("en", code))
    for row in read_rows(Source("text", files, ("en", code))):
        if all(texts := [" ".join(text.split()) for text in row.texts]):
            yield texts
