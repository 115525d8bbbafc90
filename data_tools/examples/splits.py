"""What the builders share. Text is assigned by its hash, so a split does not depend on the order of its source."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from m2scale.errors import UserError
from m2scale.storage.output import open_output

_FEWEST_WORDS = 6  # in a held-out sentence

Translations = Mapping[str, Mapping[str, str]]  # by language, and then by the English sentence


def text_hash(text: str) -> int:
    return int(hashlib.sha256(text.encode()).hexdigest(), 16)


def write_lines(file: Path, lines: Iterable[str]) -> None:
    with open_output(str(file)) as output:
        for line in lines:
            output.write(f"{line}\n".encode())


def write_held_out(out: Path, translations: Translations, size: int) -> tuple[list[str], list[str]]:
    """Write line-aligned validation and test sets from sentences that all languages have, and return their English."""
    shared = set.intersection(*map(set, translations.values()))
    chosen = sorted((text for text in shared if len(text.split()) >= _FEWEST_WORDS), key=text_hash)[: 2 * size]
    if len(chosen) < 2 * size:
        raise UserError(f"Only {len(chosen):,} sentences can be held out in all languages, of {2 * size:,} needed.")
    for split, english in (("valid", chosen[:size]), ("test", chosen[size:])):
        write_lines(out / f"{split}.en.gz", english)
        for code, translated in translations.items():
            write_lines(out / f"{split}.{code}.gz", (translated[text] for text in english))
    return chosen[:size], chosen[size:]
