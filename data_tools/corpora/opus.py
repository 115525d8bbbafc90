"""The corpora of OPUS (Tiedemann 2012), by name, in their line-aligned Moses form.

This asks the API that opustools asks. That library's own downloads are neither checked nor resumed.
"""

import http.client
import json
import logging
import os
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from data_tools.corpora import archives
from data_tools.corpora.pins import pin_name, read_pin, write_pin
from data_tools.corpora.sources import Source
from m2scale import storage
from m2scale.errors import UserError, brief, listing, redact, suggestion
from m2scale.languages.codes import nearest_code, plain_language, script_of
from m2scale.storage.downloads import download_once
from m2scale.storage.web import download

log = logging.getLogger(__name__)

API = "https://opus.nlpl.eu/opusapi"
_MAX_REPLY_BYTES = 256 << 20
_TEXT_BYTES_PER_KILOBYTE = 3000  # of a zip file, roughly
# OPUS's codes that are not the standard ones. Those that stand for nothing are subtitles in two languages at once.
_MEANINGS = {"jp": "ja", "pob": "pt_BR", "zhs": "zh_Hans", "zht": "zh_Hant", "zh_yue": "yue"}
_MEANINGS |= dict.fromkeys(("ze_en", "ze_zh", "zh_en", "zh_ze"), "")

_Number = Annotated[int, BeforeValidator(lambda value: value or 0)]  # the API has "" for one that it does not know


class Entry(BaseModel):
    """One version of one pair of a corpus, as the API describes it."""

    model_config = ConfigDict(frozen=True)

    corpus: str
    version: str
    source: str
    target: str
    url: Annotated[str, Field(pattern=r"^https?://\S+$")]
    size: _Number = 0  # in kilobytes
    alignment_pairs: _Number = 0
    source_tokens: _Number = 0  # words
    target_tokens: _Number = 0

    def __str__(self) -> str:
        return f"{self.corpus} {self.version} {self.source}-{self.target}"


@dataclass(frozen=True, kw_only=True)
class OpusSource(Source):
    """A pair that whichever machine reads it downloads. Its `columns` are OPUS's codes for its languages."""

    entry: Entry
    pin: str

    @property
    def stamps(self) -> list[str | None]:
        return [self.entry.version]

    @property
    def size(self) -> int:
        return self.entry.size * _TEXT_BYTES_PER_KILOBYTE

    @property
    def standard_codes(self) -> list[str]:
        return [_MEANINGS.get(code, code) for code in map(str, self.columns)]

    def record_version(self, store: str) -> None:
        write_pin(store, self.pin, self.entry)

    def downloaded(self) -> Source:
        if not (path := _folder() / f"{storage.digest(self.entry.url.encode())}.zip").exists():
            log.info("Downloading %s from OPUS (%s MB).", self.entry, f"{self.entry.size / 1000:,.1f}")
        names, files = archives.data_files(str(download_once(self.entry.url, path, _damage))), []
        for code in self.columns:
            if len(sides := [name for name in names if name.lower().endswith(f".{code}".lower())]) != 1:
                raise UserError(f"{self.entry.url} should have one file that ends in .{code}: {listing(names)}.")
            files.append(f"{path}/{sides[0]}")
        return Source("text", tuple(files), self.languages, self.lines)


def opus_source(
    name: str, version: str | None, pair: Sequence[str], codes: Sequence[str], lines: str, store: str
) -> OpusSource:
    """A pair in the version that the prepared data in `store` began with. `codes` may give OPUS's for the pair."""
    version = f"v{version}" if version and version[0].isdigit() else version or "latest"
    wanted = codes or pair
    pin = pin_name("opus", name, version, sorted(wanted))
    entry = read_pin(store, pin, Entry) or _look_up(name, version, wanted)
    first = _code_for(wanted[0], [entry.source, entry.target])
    columns = (entry.source, entry.target) if first == entry.source else (entry.target, entry.source)
    return OpusSource("opus", (entry.url,), tuple(pair), lines, columns=columns, entry=entry, pin=pin)


def _look_up(name: str, version: str, pair: Sequence[str]) -> Entry:
    entries = _entries(name, version)
    if entry := _find(entries, pair):
        _warn_of_larger_variety(entry, tuple(entries))
        return entry
    if not (every := _entries(name)):
        names = {str(each).lower(): str(each) for each in _ask(_api(), corpora="True")}
        hint = f"Did you mean '{names[name.lower()]}'?" if name.lower() in names else suggestion(name, names.values())
        raise UserError(f"OPUS has no corpus '{name}' in the Moses format. {hint}")
    versions = sorted({entry.version for entry in every})
    if not entries:
        raise UserError(f"OPUS has no version {version} of {name}. It has: {listing(versions, 30)}.")
    missing = f"The {version} version of OPUS's {name} has no {'-'.join(pair)}."
    if others := [each for each in versions if _find([entry for entry in every if entry.version == each], pair)]:
        raise UserError(f"{missing} Set 'version' to one that has: {listing(others, 30)}.")
    codes = {code for entry in entries for code in (entry.source, entry.target)}
    if own := next(filter(None, (_code_for(language, codes) for language in pair)), None):
        raise UserError(f"{missing} It pairs {own} with: {listing(sorted(_partners(entries, own)), 100)}.")
    raise UserError(f"{missing} Its languages are: {listing(sorted(codes), 100)}.")


def _find(entries: Sequence[Entry], pair: Sequence[str]) -> Entry | None:
    codes = {code for entry in entries for code in (entry.source, entry.target)}
    for one, other in (pair, pair[::-1]):  # of two spellings of a language, only one may have this partner
        own = _code_for(one, codes)
        if own and (partner := _code_for(other, partners := _partners(entries, own))):
            return partners[partner]
    return None


def _partners(entries: Sequence[Entry], code: str) -> dict[str, Entry]:
    """The entries that have this code, by their other one."""
    sides = ((entry, {entry.source, entry.target}) for entry in entries)
    return {min(codes - {code}): entry for entry, codes in sides if code in codes and len(codes) == 2}


def _code_for(language: str, codes: Collection[str]) -> str | None:
    if language in codes:
        return language
    meanings = {_MEANINGS.get(code, code): code for code in sorted(codes, key=lambda c: (c not in _MEANINGS, c))}
    return meanings.get(nearest_code(language, filter(None, meanings)) or "-")


@cache  # so that it warns once
def _warn_of_larger_variety(chosen: Entry, entries: tuple[Entry, ...]) -> None:
    """A corpus may spell one language in several ways, and have most of its text under another, as zh_cn is for zh."""
    for kept, code in ((chosen.source, chosen.target), (chosen.target, chosen.source)):
        for other, entry in _partners(entries, kept).items():
            meanings = [_MEANINGS.get(each, each) for each in (code, other)]
            is_alike = all(meanings) and len({(plain_language(each), script_of(each)) for each in meanings}) == 1
            if is_alike and entry.alignment_pairs > 10 * chosen.alignment_pairs > 0:
                log.warning(
                    "OPUS's %s has only %s pairs, and %s has %s. To read those, give its codes in 'columns'.",
                    *(chosen, f"{chosen.alignment_pairs:,}", entry, f"{entry.alignment_pairs:,}"),
                )


def _entries(name: str, version: str | None = None) -> list[Entry]:
    """All the pairs of a corpus. The API cannot be asked for one: it sorts the two codes, and some files do not."""
    rows = _ask(_api(), corpus=name, preprocessing="moses", **({"version": version} if version else {}))
    try:
        return TypeAdapter(list[Entry]).validate_python(rows)
    except ValidationError as error:
        raise UserError(f"The OPUS API at {_api()} describes {name} in an unknown form: {brief(error)}") from None


def _api() -> str:
    return os.environ.get("M2SCALE_OPUS_API") or API


@cache
def _ask(api: str, **query: str) -> list[Any]:
    """The API's reply, or if there is none, the last one that this machine got."""
    address = f"{api}?{urlencode(query)}"
    kept = str(_folder() / f"{storage.digest(address.encode())}.json")
    try:
        with download(address) as reply:
            rows = list(json.loads(reply.read(_MAX_REPLY_BYTES))["corpora"])
    except (OSError, http.client.HTTPException, ValueError, KeyError, TypeError, RecursionError) as error:
        cause = brief(error) if isinstance(error, OSError) else "its reply is not a list of corpora"
        if not storage.exists(kept):
            raise UserError(
                f"Cannot use the OPUS API at {api}: {cause}. Try again, or download the corpus and name its files."
            ) from None
        log.warning("Cannot use the OPUS API at %s (%s), so its earlier reply is used.", redact(api), cause)
        return storage.read_json(kept)
    storage.write_json(kept, rows)
    return rows


def _folder() -> Path:
    return storage.cache_folder() / "opus"


def _damage(file: Path) -> str | None:
    """OPUS publishes no hashes, but a zip file has a checksum for each member."""
    try:
        with zipfile.ZipFile(file) as archive:
            return (name := archive.testzip()) and f"its {name} fails its checksum"
    except (*archives.DAMAGE, RuntimeError) as error:
        return brief(error)
