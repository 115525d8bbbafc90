"""Files whose text is translated, and whose structure stays. Each format is a module with a `read`."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from m2scale.errors import UserError, suggestion

MAX_FILE_BYTES = 100 << 20
FORMATS = {
    "txt": "text",
    "html": "html",
    "htm": "html",
    "xhtml": "html",
    "xliff": "xliff",
    "xlf": "xliff",
    "srt": "srt",
    "po": "po",
    "pot": "po",
}


class Document(NamedTuple):
    lines: list[str]
    write: Callable[[list[str], str], bytes]  # from the lines' translations, and their language


def format_of(file_name: str) -> str | None:
    *_, extension = file_name.lower().removesuffix(".gz").split(".")
    return FORMATS.get(extension) if "." in file_name else None


def read_document(content: bytes, file_format: str, name: str, encoding: str = "utf-8") -> Document:
    if file_format not in (*FORMATS, "text"):
        raise UserError(f"'{file_format:.40}' is not a format. {suggestion(file_format, set(FORMATS.values()))}")
    if len(content) > MAX_FILE_BYTES:
        raise UserError(f"{name} is over {MAX_FILE_BYTES >> 20} MB, the limit for a document. Split it.")
    file_format = FORMATS.get(file_format, file_format)
    try:
        return import_module(f"{__name__}.{file_format}").read(content, encoding)
    except UnicodeError:
        raise UserError(
            f"{name} is not {encoding} text. Save it as UTF-8, or name its encoding with --encoding."
        ) from None
    except LookupError:
        raise UserError(f"'{encoding}' is not a text encoding. Use a name such as utf-8, utf-16 or cp1252.") from None
    except ValueError as error:
        raise UserError(f"{name} cannot be read as {file_format}: {error!s:.300}") from None
