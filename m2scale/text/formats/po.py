"""gettext catalogues. Each message that has no translation yet gets one, line by line."""

import re
import tempfile

import polib

from m2scale.text.formats import Document
from m2scale.text.formats.inline import with_margins

_BREAK = re.compile(r"([\n\t])")


def read(content: bytes, encoding: str) -> Document:
    with tempfile.NamedTemporaryFile() as file:  # given text, polib would first try it as a file's name
        file.write(content.decode(encoding).removeprefix("\ufeff").encode())
        file.flush()
        try:
            catalogue = polib.pofile(file.name, encoding="utf-8", autodetect_encoding=False)
        except OSError as error:
            raise ValueError(str(error).replace(f"{file.name} ", "")) from None
    entries = [e for e in catalogue if not (e.obsolete or e.msgstr or any(e.msgstr_plural.values()))]
    messages = [_BREAK.split(text) for entry in entries for text in (entry.msgid, entry.msgid_plural)]

    def write(translations: list[str], language: str) -> bytes:
        pending = iter(translations)
        texts = ("".join(with_margins(part, next(pending)) for part in parts) for parts in messages)
        forms = re.search(r"nplurals=(\d)", catalogue.metadata.get("Plural-Forms", ""))
        for entry in entries:
            one, many = next(texts), next(texts)
            if entry.msgid_plural:
                count = int(forms[1]) if forms else 2
                entry.msgstr_plural = {n: one if n == 0 and count > 1 else many for n in range(count)}
            else:
                entry.msgstr = one
        catalogue.metadata["Language"] = catalogue.metadata.get("Language") or language
        catalogue.metadata["Content-Type"] = "text/plain; charset=UTF-8"
        return str(catalogue).encode()

    return Document([part for parts in messages for part in parts], write)
