"""Tatoeba's everyday sentences, as English-centric pairs and monolingual text that share no sentence."""

from pathlib import Path

from data_tools.corpora.readers import read_rows
from data_tools.corpora.sources import Source
from data_tools.examples.splits import text_hash, write_held_out, write_lines
from m2scale.errors import UserError

LANGUAGES = {"de": "deu", "fr": "fra", "es": "spa"}
HELD_OUT = 1000


def build(source: str, out: Path) -> None:
    translations = {code: _read(f"{source}/{name}-eng.zip/{name}.txt", code) for code, name in LANGUAGES.items()}
    valid, test = write_held_out(out, translations, HELD_OUT)
    for place, (code, translated) in enumerate(translations.items()):
        pairs, monolingual = [], []
        for english in sorted(translated.keys() - {*valid, *test}, key=text_hash):
            rest, owner = divmod(text_hash(english), len(LANGUAGES))
            if owner == place and rest % 2:
                monolingual.append(translated[english])
            elif owner == place:
                pairs.append(f"{english}\t{translated[english]}")
        write_lines(out / f"train.en-{code}.tsv.gz", pairs)
        write_lines(out / f"mono.{code}.gz", monolingual)


def _read(location: str, code: str) -> dict[str, str]:
    """Each English sentence's first translation. A line also has a third column, with its authors."""
    translated: dict[str, str] = {}
    for row in read_rows(Source("tsv", (location,), ("en", code), columns=(1, 2))):
        if row.malformed is not None:
            raise UserError(f"{location}, line {row.line}: this has another number of columns than the other lines.")
        if all(texts := [" ".join(text.split()) for text in row.texts]):
            translated.setdefault(texts[0], texts[1])
    return translated
