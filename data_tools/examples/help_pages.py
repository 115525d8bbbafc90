"""LibreOffice's help from Debian's packages: aligned paragraphs in page order, both plain and with simple markup."""

import html
import json
import re
from collections import defaultdict
from html.parser import HTMLParser
from pathlib import Path

from data_tools.examples.debian import files_in, find_package
from data_tools.examples.splits import text_hash, write_lines
from m2scale.errors import UserError

VERSION = "7.4.7-1+deb12u14"
PACKAGES = {"en": "en-us", "de": "de", "fr": "fr", "cs": "cs"}
_PARTNERS = ("de", "fr", "cs")
_SHARES = 40  # of the pages: one is for validation, one for testing, one is unused, and the others are for training
_PAGE = re.compile(r"/help/[\w-]+/text/(.+\.html)$")
_TAGS = {"emph": "b", "menuitem": "b", "literal": "code", "input": "code", "keycode": "code"}  # by a span's class

Page = dict[str, str]  # each paragraph's markup, by its id


def build(source: str, out: Path) -> None:
    pages = {code: _pages(find_package(source, f"libreoffice-help-{name}", VERSION)) for code, name in PACKAGES.items()}
    files, seen = defaultdict(list), set[str]()
    for path, paragraphs in sorted(pages["en"].items()):
        share, partner = text_hash(path) % _SHARES, _PARTNERS[text_hash(path) % len(_PARTNERS)]
        name = {0: "valid", 1: "test", 2: None}.get(share, f"train.en-{partner}")
        for key in paragraphs:
            markup = {code: pages[code].get(path, {}).get(key, "") for code in PACKAGES}
            plain = {code: html.unescape(re.sub("<[^>]*>", "", text)).strip() for code, text in markup.items()}
            if len(set(plain.values()) - {""}) < len(PACKAGES) or plain["en"] in seen:  # untranslated, or repeated
                continue
            seen.add(plain["en"])
            codes = list(PACKAGES) if name in ("valid", "test") else ["en", partner]
            record = {
                "document": path.removesuffix(".html"),
                "translation": {code: plain[code] for code in codes},
                "markup": {code: markup[code] for code in codes},
            }
            files[name].append(json.dumps(record, ensure_ascii=False))
    for name in ("valid", "test", *(f"train.en-{code}" for code in _PARTNERS)):
        if not files[name]:
            raise UserError(f"The packages in {source} give no paragraphs for {name}. Use those of version 7.4.")
        write_lines(out / f"{name}.jsonl.gz", files[name])


def _pages(package: str) -> dict[str, Page]:
    pages = {}
    for found, content in files_in(package, _PAGE):
        parser = _Paragraphs()
        parser.feed(content.decode())
        pages[found[1]] = parser.found
    return pages


class _Paragraphs(HTMLParser):
    """Collects paragraphs and headings. Of text that varies by system or application, it keeps the default."""

    def __init__(self) -> None:
        super().__init__()
        self.found: Page = {}
        self._id, self._parts = "", list[str]()
        self._open: list[tuple[str, bool]] = []  # for each span or link: the tag to write, and whether it is hidden

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        key = attributes.get("id") or ""
        if re.fullmatch(r"p|h\d", tag):
            self._id, self._parts, self._open = key if key.startswith(("par_id", "hd_id")) else "", [], []
        elif tag in ("span", "a"):
            written = "a" if attributes.get("href") else _TAGS.get(attributes.get("class") or "", "")
            self._open.append((written, "hidden" in attributes and not key.startswith("default")))
            self._write(written and f"<{written}>")
        elif tag == "br":
            self._write(" ")

    def handle_endtag(self, tag: str) -> None:
        if re.fullmatch(r"p|h\d", tag) and self._id:
            self.found.setdefault(self._id, " ".join("".join(self._parts).split()))
            self._id = ""
        elif tag in ("span", "a") and self._open:
            written, _ = self._open[-1]
            self._write(written and f"</{written}>")
            self._open.pop()

    def handle_data(self, data: str) -> None:
        self._write(html.escape(data, quote=False))

    def _write(self, markup: str) -> None:
        if self._id and not any(is_hidden for _, is_hidden in self._open):
            self._parts.append(markup)
