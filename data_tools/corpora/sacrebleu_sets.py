"""sacreBLEU's test sets (Post 2018), by name. That library lists and parses them, and so the text is the same."""

import copy
import hashlib
import logging
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any

from data_tools.corpora.sources import Source
from m2scale import storage
from m2scale.errors import UserError, listing, suggestion
from m2scale.languages.codes import nearest_code
from m2scale.storage.downloads import download_once, exclusive

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SacrebleuSource(Source):
    """One direction of a set, which whichever machine reads it downloads. Its `columns` are sacreBLEU's codes."""

    name: str
    is_test: bool

    @property
    def stamps(self) -> list[str | None]:
        return list(_dataset(self.name).md5)

    @property
    def size(self) -> int:
        return 0

    @property
    def is_one_way(self) -> bool:
        """WMT has other text for the reverse direction."""
        return self.is_test

    def downloaded(self) -> Source:
        dataset, pair = _dataset(self.name), "-".join(map(str, self.columns))
        version = storage.digest(" ".join([self.name, *dataset.md5]).encode())
        folder = storage.cache_folder() / "sacrebleu" / version / pair
        with exclusive(folder.parent):
            if not (raw := folder.with_name("raw")).exists():
                _unpack(dataset, raw)
            if not folder.exists():
                _write_text(dataset, pair, raw, folder)
        documents = str(folder / "documents") if (folder / "documents").exists() else ""
        files = str(folder / "source"), str(folder / "reference")
        return Source("text", files, self.languages, self.lines, documents=documents)


def sacrebleu_sources(
    name: str, languages: Sequence[str], needs_all: bool, lines: str, is_test: bool
) -> list[SacrebleuSource]:
    """The set's directions among these languages. With `needs_all`, each language must be in one."""
    pairs = _dataset(name).langpairs
    codes = {code for pair in pairs for code in pair.split("-")}
    own = {language: code for language in languages if (code := nearest_code(language, sorted(codes)))}
    sources, seen = [], []
    for source, target in permutations(own, 2):
        if (files := pairs.get(pair := f"{own[source]}-{own[target]}")) is None:
            continue
        # Validation and training use a pair both ways, and older sets have one text for both.
        seen.append((sorted(files) if isinstance(files, list) else files, {source, target}))
        if is_test or seen[-1] not in seen[:-1]:
            label = f"sacrebleu://{re.sub('[/.]', '-', name)}.{pair}"
            fields = "sacrebleu", (label,), (source, target), lines
            sources.append(SacrebleuSource(*fields, columns=(own[source], own[target]), name=name, is_test=is_test))
    missing = [code for code in languages if not any(code in source.languages for source in sources)]
    if not sources or (missing and needs_all):
        wanted = f"with {missing[0]} among" if sources else "among"
        raise UserError(
            f"sacreBLEU's {name} has no direction {wanted} {listing(languages)}. It has: {listing(sorted(pairs), 50)}."
        )
    return sources


def _dataset(name: str) -> Any:
    from sacrebleu import DATASETS

    if name not in DATASETS:
        raise UserError(f"sacreBLEU has no test set '{name}'. {suggestion(name.lower(), DATASETS)}")
    return DATASETS[name]


def _unpack(dataset: Any, raw: Path) -> None:
    """The library's own download is not resumed, and one that was cut short or failed its check is used next time."""
    from sacrebleu.utils import extract_tarball

    with _building(raw) as staged:
        for url, md5 in zip(dataset.data, dataset.md5, strict=True):
            name, check = dataset._get_tarball_filename(url), partial(_mismatch, md5)
            if not (file := Path(dataset._rawdir, name)).exists() or check(file):  # from `sacrebleu --download`
                log.info("Downloading sacreBLEU's %s.", dataset.name)
                file = download_once(url, raw.parents[1] / md5, check)
            shutil.copyfile(file, staged / name)
            extract_tarball(str(staged / name), str(staged))


def _write_text(dataset: Any, pair: str, raw: Path, folder: Path) -> None:
    with _building(folder) as staged:
        dataset, scratch = copy.copy(dataset), staged / "fields"
        scratch.mkdir()
        dataset.data, dataset._rawdir, dataset._outdir = [], str(raw), str(scratch)
        fields = dict(zip(dataset.fieldnames(pair), dataset.get_files(pair), strict=True))
        reference, *others = dataset.get_reference_files(pair)
        if others:  # with only one of them, the scores would pass for sacreBLEU's and be lower
            raise UserError(f"sacreBLEU's {dataset.name} has several references for {pair}. Choose a set with one.")
        for name, file in {"source": fields["src"], "reference": reference, "documents": fields.get("docid")}.items():
            if file:
                os.rename(file, staged / name)
        shutil.rmtree(scratch)


@contextmanager
def _building(folder: Path) -> Iterator[Path]:
    """A new folder that gets its name when the block ends without an error. The caller holds the lock."""
    shutil.rmtree(staged := folder.with_name(".building"), ignore_errors=True)
    staged.mkdir(parents=True)
    yield staged
    staged.rename(folder)


def _mismatch(md5: str, file: Path) -> str | None:
    with file.open("rb") as content:
        found = hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    return None if found == md5 else f"its MD5 sum is {found}, and sacreBLEU expects {md5}"
