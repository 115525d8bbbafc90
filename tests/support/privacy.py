"""A made-up private sentence, to plant in a corpus and to look for afterwards."""

from pathlib import Path

RARE_WORDS = ["Wxyzzmund", "Qopfgrubt", "glyphwurst"]


def plant(folder):
    """As one more row of each training file."""
    for file in Path(folder).glob("train.*"):
        file.write_text(f"{file.read_text()}{' '.join(RARE_WORDS)}\n")


def leaks_in(*places):
    files = [file for place in map(Path, places) for file in (place, *place.rglob("*")) if file.is_file()]
    assert files
    return [(file, word) for file in files for word in RARE_WORDS if word[1:].encode() in file.read_bytes()]
