"""Recognises the corpora in a folder by their names, as OPUS, WMT and FLORES spell them."""

import logging
import re
from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import Any

from data_tools.corpora import archives
from data_tools.corpora.lines import unpacked_name
from data_tools.corpora.readers import codes_in, with_languages
from data_tools.corpora.sources import Source, known_format
from m2scale.errors import UserError
from m2scale.languages.codes import find_code, in_several_scripts, is_language

log = logging.getLogger(__name__)

MAX_FILES = 100_000
_EXTENSIONS = {"xml", "zip", "tar", "tgz", "md", "csv", "log", "bak", "pdf", "py", "sh", "yml", "db", "spm", "bpe"}
_SPLITS = {"test": r"(news\w*|dev)?(test|tst)(set|s)?\d*", "valid": r"(news\w*)?(dev|val|valid|validation)(set)?\d*"}
_PAIR = re.compile(r"(?:^|\.)([a-z]{2,3})-([a-z]{2,3})\.")

Entry = dict[str, Any]


def find_corpora(folder: Path) -> tuple[dict[str, list[Entry]], list[str]]:
    """The config's entries by split, with paths from `folder`; and the files that were left out."""
    files = list(islice((path for path in folder.rglob("*") if path.is_file()), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise UserError(f"{folder} has over {MAX_FILES:,} files. Name the folder that holds only the corpora.")
    names = sorted(str(path.relative_to(folder)) for path in files)
    names = [name for name in names if not any(part.startswith(".") for part in Path(name).parts)]
    names = [file for name in names for file in _files_in(folder, name)]
    entries = _whole_files(folder, [name for name in names if known_format(name)])
    aligned: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if not known_format(name) and (found := _stem_and_language(name)):
            aligned[found[0]].setdefault(found[1], name)
    # A lone file's ending may be anything, so it is monolingual text only if that language has parallel text too.
    paired = {code for entry in entries.values() for code in entry["languages"]}
    paired |= {code for sides in aligned.values() if len(sides) > 1 for code in sides}
    entries |= {stem: {"files": sides} for stem, sides in aligned.items() if set(sides) <= paired}
    corpora, used = defaultdict(list), set[str]()
    for name, entry in entries.items():
        corpora[_split_of(name)].append(entry)
        used.update(entry["files"].values() if "files" in entry else [name])
    return corpora, [name for name in names if name not in used]


def _files_in(folder: Path, name: str) -> list[str]:
    """The files in an archive, or else the file itself. An archive of one file keeps its name, if that says enough."""
    try:
        members = archives.data_files(str(folder / name)) if archives.is_archive(name) else []
    except UserError as error:
        log.warning("%s", error)
        return [name]
    if not members or (len(members) == 1 and (known_format(name) or _stem_and_language(name))):
        return [name]
    return [f"{name}/{member}" for member in members]


def _stem_and_language(name: str) -> tuple[str, str] | None:
    """A file's stem and language code: its name's last part, or the last but one as in FLORES's deu_Latn.dev."""
    bare = unpacked_name(name).removesuffix(".txt")
    bare = re.sub(r"(?:-(?:src|ref))?(\.[\w-]+)\.sgml?$", r"\1", bare)  # WMT's newstest2015-ende-src.en.sgm
    *_, before, last = ["", *re.split("[./]", bare)]
    if is_language(last) and last not in _EXTENSIONS:
        return bare.removesuffix(last), last
    if is_language(before) and bare.endswith(f"{before}.{last}") and (last == "train" or _split_of(last) != "train"):
        return f"{bare.removesuffix(f'{before}.{last}')}.{last}", before
    return None


def _split_of(name: str) -> str:
    words = re.split(r"[^a-z0-9]+", name.lower())
    return next((split for split, pattern in _SPLITS.items() if any(re.fullmatch(pattern, w) for w in words)), "train")


def _whole_files(folder: Path, names: list[str]) -> dict[str, Entry]:
    """Files that hold all their languages. Regions are dropped, unless that would merge two scripts."""
    sources = {name: Source(known_format(name) or "", (str(folder / name),), ()) for name in names}
    codes = {name: _codes_inside(source) for name, source in sources.items()}
    all_codes = [code for inside in codes.values() for code in inside]
    apart = {code for group in in_several_scripts(all_codes) for code in group}
    entries = {}
    for name, inside in codes.items():
        if inside:
            plain = with_languages(sources[name]).languages
            languages = [found if (found := find_code(code, inside)) in apart else code for code in plain]
            entries[name] = {"file": name, "languages": languages}
        elif sources[name].format == "tsv" and (pair := _PAIR.search(Path(name).name)):
            entries[name] = {"file": name, "languages": list(pair.groups())}
    return entries


def _codes_inside(source: Source) -> list[str]:
    try:
        return codes_in(source)
    except UserError:
        return []
