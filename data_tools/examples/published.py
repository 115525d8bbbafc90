"""The corpora that the recipes use as they are published: Multi30k and NTREX-128."""

from pathlib import Path

from data_tools.corpora.lines import read_lines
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
        for code in ("en", "de", "fr", "cs"):
            write_lines(out / f"{split}.{code}.gz", read_lines(f"{source}/{split}.{code}.gz"))


def ntrex(source: str, out: Path) -> None:
    write_lines(out / "eng.txt.gz", read_lines(f"{source}/newstest2019-src.eng.txt"))
    for code in NTREX_LANGUAGES.split():
        write_lines(out / f"{code}.txt.gz", read_lines(f"{source}/newstest2019-ref.{code}.txt"))
