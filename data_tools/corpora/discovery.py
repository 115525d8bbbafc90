"""Recognises the corpora in a folder by their names, as OPUS and WMT spell them."""

import re
from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import Any

from data_tools.corpora.codes import looks_like_code
from data_tools.corpora.lines import DECOMPRESSORS
from data_tools.corpora.readers import with_languages
from data_tools.corpora.sources import Source, known_format
from m2scale.errors import UserError

MAX_FILES = 100_000
_NOT_LANGUAGES = {"ids", "xml", "zip", "tar", "tgz", "md", "csv", "log", "bak", "pdf", "py", "sh", "yml", "db", "spm"}
_SPLITS = {"valid": r"valid\w*|val|\w*dev\w*", "test": r"\w*test\w*"}


def find_corpora(folder: Path) -> tuple[dict[str, list[dict[str, Any]]], list[str]]:
    """The config's entries by split, with paths from `folder`; and the files that were left out."""
    files = list(islice((path for path in folder.rglob("*") if path.is_file()), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise UserError(f"{folder} has over {MAX_FILES:,} files. Name the folder that holds only the corpora.")
    aligned: dict[str, dict[str, str]] = defaultdict(dict)
    entries: list[tuple[str, dict[str, Any]]] = []
    skipped = []
    for path in sorted(files):
        name = str(path.relative_to(folder))
        bare = re.sub(rf"(\.txt)?(\.({'|'.join(DECOMPRESSORS)}))?$", "", name, count=1)
        language = re.split("[./]", bare)[-1]
        stem = bare.removesuffix(language)
        if any(part.startswith(".") for part in Path(name).parts):
            continue
        if languages := _languages_inside(path):
            entries.append((name, {"file": name, "languages": languages}))
        elif not known_format(name) and looks_like_code(language) and language not in _NOT_LANGUAGES:
            aligned[stem].setdefault(language, name)
        else:
            skipped.append(name)
    corpora = defaultdict(list)
    for name, entry in [*entries, *((stem, {"files": sides}) for stem, sides in aligned.items())]:
        words = re.split(r"[^a-z0-9]+", name.lower())
        splits = (split for split, pattern in _SPLITS.items() if any(re.fullmatch(pattern, word) for word in words))
        corpora[next(splits, "train")].append(entry)
    return corpora, skipped


def _languages_inside(path: Path) -> list[str]:
    """From the file's content; or, for a TSV with no header, from a name such as news.de-en.tsv."""
    if not (file_format := known_format(path.name)):
        return []
    try:
        return list(with_languages(Source(file_format, (str(path),), ())).languages)
    except UserError:
        pair = re.search(r"(?:^|\.)([a-z]{2,3})-([a-z]{2,3})\.", path.name)
        return list(pair.groups()) if pair and file_format == "tsv" else []
