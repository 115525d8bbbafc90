"""The acted Czech dialogue of the game Fish Fillets, from Debian's packages, with its text in four languages."""

import re
from collections import defaultdict
from pathlib import Path

from data_tools.examples.debian import files_in, find_package
from data_tools.examples.splits import text_hash, write_lines
from m2scale.data.vocabulary import normalize
from m2scale.errors import UserError

VERSION = "1.0.1-1.1"
_LANGUAGES = ("cs", "en", "de", "fr")
_SHARES = 8  # of the levels: one is for validation, one for testing, and the others are for training
_SCRIPT = re.compile(r"/script/(\w+)/\w*dialogs_(cs|de|fr)\.lua$")
_CLIP = re.compile(r"/sound/(\w+)/(?:\w+/)?cs/([\w-]+)\.ogg$")
_STRING = r'\s*"((?:[^"\\]|\\.)*)"\s*'
_LINE = re.compile(rf"^dialogId\({_STRING},{_STRING},{_STRING}\)\s*dialogStr\({_STRING}\)", re.MULTILINE)


def build(source: str, out: Path) -> None:
    texts, rows = _texts(find_package(source, "fillets-ng-data", VERSION)), defaultdict(list)
    for found, sound in files_in(find_package(source, "fillets-ng-data-cs", VERSION), _CLIP):
        level, name = found.groups()
        if all(cells := [texts[level, name].get(code, "") for code in _LANGUAGES]):
            (clip := out / "clips" / level / f"{name}.ogg").parent.mkdir(parents=True, exist_ok=True)
            clip.write_bytes(sound)
            split = {0: "valid", 1: "test"}.get(text_hash(level) % _SHARES, "train")
            rows[split].append("\t".join([clip.relative_to(out).as_posix(), *cells]))
    for split in ("train", "valid", "test"):
        if not rows[split]:
            raise UserError(f"The packages in {source} give no dialogue for {split}. Use those of version {VERSION}.")
        write_lines(out / f"{split}.tsv", ["\t".join(["cs-speech", *_LANGUAGES]), *sorted(rows[split])])


def _texts(package: str) -> dict[tuple[str, str], dict[str, str]]:
    """Each line's text by language. Its key is its level and its name."""
    texts = defaultdict[tuple[str, str], dict[str, str]](dict)
    for found, script in files_in(package, _SCRIPT):
        level, code = found.groups()
        for name, _, english, translation in _LINE.findall(script.decode()):
            texts[level, name][code] = _unescaped(translation)
            if code == "cs":  # each script repeats the English
                texts[level, name]["en"] = _unescaped(english)
    return texts


def _unescaped(text: str) -> str:
    return normalize(re.sub(r'\\(["\\])', r"\1", text))
