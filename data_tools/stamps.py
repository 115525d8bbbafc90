"""python -m data_tools.stamps MULTI30K OUT: corpora of pictures and of real speech, from Tux Paint's stamps.

Debian has them as tuxpaint-stamps-default. The pictures are generated: a stamp of a caption's noun, at a random size
and angle, on a random colour. No stamp of the held-out rows is in a training picture. A masked noun is "thing".
"""

import random
import re
from collections import Counter
from pathlib import Path

import typer
from PIL import Image

from data_tools.corpora.lines import read_lines

MASK = "thing"
# Each noun's stamps, of which the first is held out.
STAMPS = {
    "ball": "soccer tennis_ball cricketball",
    "bus": "green_korean_bus double_decker_bus",
    "cake": "pink_cake birthday_cake",
    "car": "sedan indycar sedan_police sportscar2",
    "cow": "cow cow_white",
    "flower": "flower2 flower1 flower3 flower5 flower6 flower8 flower9",
    "guitar": "guitar_classical guitar2 guitar_electric guitar_electric_bass",
    "hat": "feathered_hat tophat propeller_hat party-hat santahat",
    "shirt": "t_poloshirt t_shirt t_tshirt",
    "tree": "tree tree336 liberia-palm Christmas_Tree_photo",
    "truck": "truck firetruck cementMixer towTruck terex garbagetruck",
}
_LANGUAGES, _SIDE = ("en", "de", "fr", "cs"), 160
_SPLITS = {"train": ("train", 300), "valid": ("val", 25), "test": ("test_2016_flickr", 25)}  # most rows of one noun
_NOUN = re.compile(rf"(?<![\w-])({'|'.join(STAMPS)})(?![\w-])")


def main(multi30k: str, out: Path, stamps: Path = Path("/usr/share/tuxpaint/stamps")) -> None:
    if not (files := {file.stem: file for file in sorted(stamps.rglob("*.png"))}):
        raise typer.BadParameter(f"{stamps} has no stamps. Install tuxpaint-stamps-default.", param_hint="--stamps")
    (out / "pictures").mkdir(parents=True, exist_ok=True)
    draw = random.Random(1)
    for split, (name, most) in _SPLITS.items():
        rows, counts = [["picture", "noun", "unmasked", *_LANGUAGES]], Counter[str]()
        for english, *others in zip(*(read_lines(f"{multi30k}/{name}.{code}.gz") for code in _LANGUAGES), strict=True):
            if len(nouns := _NOUN.findall(english)) == 1 and counts[noun := nouns[0]] < most:
                counts[noun] += 1
                held_out, *seen = STAMPS[noun].split()
                picture = f"pictures/{split}-{len(rows)}.jpg"
                _scene(files[draw.choice(seen) if split == "train" else held_out], draw).save(out / picture)
                is_masked = split != "train" or draw.random() < 0.8
                rows.append([picture, noun, english, _NOUN.sub(MASK, english) if is_masked else english, *others])
        _write(out / f"{split}.tsv", rows)
    _write(out / "spoken.tsv", [["en-speech", *_LANGUAGES], *filter(None, map(_spoken_caption, files.values()))])


def _scene(stamp: Path, draw: random.Random) -> Image.Image:
    scene = Image.new("RGB", (_SIDE, _SIDE), tuple(draw.randrange(90, 256) for _ in range(3)))
    thing = Image.open(stamp).convert("RGBA").rotate(draw.uniform(-25, 25), Image.Resampling.BILINEAR, expand=True)
    scale = draw.uniform(0.6, 1) * _SIDE / max(thing.size)
    thing = thing.resize((int(scale * thing.width), int(scale * thing.height)))
    scene.paste(thing, (draw.randint(0, _SIDE - thing.width), draw.randint(0, _SIDE - thing.height)), thing)
    return scene


def _spoken_caption(stamp: Path) -> list[str] | None:
    """A person reads the English caption of some."""
    recording, captions = stamp.with_name(f"{stamp.stem}_desc.ogg"), stamp.with_suffix(".txt")
    if not (recording.exists() and captions.exists()):
        return None
    english, *lines = captions.read_text("utf-8", "replace").splitlines()
    others = dict(line.split(".utf8=", 1) for line in lines if ".utf8=" in line)
    row = [str(recording), english, *(others.get(code, "") for code in _LANGUAGES[1:])]
    return row if all(row) else None


def _write(file: Path, rows: list[list[str]]) -> None:
    file.write_text("".join("\t".join(" ".join(cell.split()) for cell in row) + "\n" for row in rows), "utf-8")


if __name__ == "__main__":
    typer.run(main)
