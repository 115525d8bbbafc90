"""File formats whose text is translated while their structure stays. Each format is a module with a `read`."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from m2scale.errors import UserError, suggestion
from m2scale.text.formats.locales import is_same_language
from m2scale.text.formats.recognition import FORMATS, format_of, require_plain_text

__all__ = ["FORMATS", "MAX_FILE_BYTES", "Document", "format_of", "read_document", "require_plain_text"]

MAX_FILE_BYTES = 100 << 20


class Document(NamedTuple):
    lines: list[str]
    write: Callable[[list[str], str], bytes]  # takes the lines' translations and their language
    target_languages: tuple[str, ...] = ()  # those that a bilingual file says it is for


def read_document(
    content: bytes, file_format: str, name: str, encoding: str = "utf-8", target: str | None = None
) -> Document:
    """Parses a file. One that is meant for another language than `target` is refused, here and again by `write`."""
    document = _parse(content, file_format, name, encoding)

    def require_target(language: str) -> None:
        for declared in document.target_languages:
            if not is_same_language(declared, language):
                raise UserError(
                    f"{name} is for translations into {declared:.40}, and would get {language} mixed in. "
                    "Translate into its own language, or start from a template that names none."
                )

    def write(translations: list[str], language: str) -> bytes:
        require_target(language)
        if len(translations) != len(document.lines):
            raise ValueError(f"{len(translations)} translations were given for {len(document.lines)} lines")
        return document.write(translations, language)

    if target:
        require_target(target)
    return document._replace(write=write)


def _parse(content: bytes, file_format: str, name: str, encoding: str) -> Document:
    if file_format not in (*FORMATS, "text"):
        raise UserError(f"'{file_format:.40}' is not a format. {suggestion(file_format, set(FORMATS.values()))}")
    if len(content) > MAX_FILE_BYTES:
        raise UserError(f"{name} is over {MAX_FILE_BYTES >> 20} MB, the limit for a document. Split it.")
    file_format = FORMATS.get(file_format, file_format)
    try:
        return import_module(f"{__name__}.{file_format}").read(content, encoding)
    except ModuleNotFoundError as error:  # an export installs these libraries only on request
        raise UserError(
            f"Reading {file_format} needs {error.name}. In an export, run: pip install -r requirements-files.txt"
        ) from None
    except UnicodeError as error:
        tried = error.encoding if isinstance(error, UnicodeDecodeError) and encoding == "utf-8" else encoding
        raise UserError(
            f"{name} is not {tried} text. Save it as UTF-8, or name its encoding with --encoding."
        ) from None
    except (IndexError, KeyError):
        raise
    except LookupError as error:
        raise UserError(f"{name} cannot be read: {error!s:.80}. Use a name such as utf-8, utf-16 or cp1252.") from None
    except ValueError as error:
        raise UserError(f"{name} cannot be read as {file_format}: {error!s:.300}") from None
