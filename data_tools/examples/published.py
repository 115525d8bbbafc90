"""The corpora that the recipes use as they are published: Multi30k and NTREX-128."""

from pathlib import Path

from data_tools.corpora.readers import read_rows
from data_tools.corpora.sources import Source
from data_tools.examples.splits import write_lines

# Those of recipes/ntrex100.yaml, besides English.
NTREX_LANGUAGES = """
    afr arb aze-Latn bak bel bem ben bos bul cat ces cym dan deu dzo ell est eus ewe fao fas fij fil fin fra fuc gle glg
    hau heb hin hmn hrv hun ibo ind isl ita jpn kan kat kin kir kor lav lit ltz mar mkd mlg mlt mon mri msa mya nde nep
    nld nob nso nya orm pan pol por por-BR prs ron rus sin slk slv smo sna-Latn som spa sqi srp-Cyrl ssw swa swe tah tam
    tat tel tgk-Cyrl tha ton tsn tuk tur ukr urd uzb ven wol xho zho-CN zul
"""


def multi30k(source: str, out: Path) -> None:
    for split in ("train", "val", "test_2016_flickr"):
        names = [f"{split}.{code}.gz" for code in ("en", "de", "fr", "cs")]
        _copy_aligned({out / name: f"{source}/{name}" for name in names})


def ntrex(source: str, out: Path) -> None:
    sides = {"eng": "src"} | dict.fromkeys(NTREX_LANGUAGES.split(), "ref")
    _copy_aligned({out / f"{code}.txt.gz": f"{source}/newstest2019-{side}.{code}.txt" for code, side in sides.items()})


def _copy_aligned(origins: dict[Path, str]) -> None:
    """Refuses files of different lengths, as a failed download leaves them."""
    names = tuple(file.name for file in origins)
    rows = [row.texts for row in read_rows(Source("text", tuple(origins.values()), names))]
    for place, file in enumerate(origins):
        write_lines(file, (texts[place] for texts in rows))
