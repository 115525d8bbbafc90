"""A recording or a picture is given by its file's name."""

from typing import Self

from m2scale import storage
from m2scale.errors import UserError

MAX_MEDIA_BYTES = 1 << 30
AUDIO_EXTENSIONS = ("wav", "flac", "mp3", "ogg", "oga", "opus")


class Attached(str):
    """A file's name, with the file's bytes in `content`."""

    content: bytes

    def __new__(cls, name: str, content: bytes = b"") -> Self:
        named = super().__new__(cls, name)
        named.content = content
        return named


class TooLargeError(UserError):
    """A file or a sentence that is undamaged, but past a limit."""


def attach(name: str) -> Attached:
    """Reads the file, unless the name already has its content."""
    if isinstance(name, Attached):
        return name
    try:
        if storage.size(location := storage.absolute(name.strip())) > MAX_MEDIA_BYTES:
            raise TooLargeError(f"{name:.300} is over {MAX_MEDIA_BYTES >> 20:,} MB, the limit. Split it.")
        return Attached(name, storage.read_bytes(location))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {name:.300}: {getattr(error, 'strerror', None) or error}.") from None


def is_audio(name: str) -> bool:
    return name.rpartition(".")[2].lower() in AUDIO_EXTENSIONS
