"""Uploaded recordings, which are translated into subtitles."""

from collections import deque
from typing import cast

from m2scale.errors import UserError
from m2scale.inference.options import DecodeOptions
from m2scale.inference.translator import Translator
from m2scale.media.audio import MAX_RECORDING_SECONDS
from m2scale.media.decoding import decode
from m2scale.media.files import Attached, TooLargeError
from m2scale.media.recordings import Utterance
from m2scale.text.formats import Document

_TOKENS_A_SECOND = 12  # the text that takes about as long to translate as a second of speech
# A few bytes can decode to hours of sound. Opus, the tightest codec, takes 750 bytes a second at its lowest rate.
_MIN_BYTES_A_SECOND, _FREE_SECONDS = 250, 30


def read_recording(translator: Translator, name: str, content: bytes, source: str) -> Document:
    """A document whose lines are the recording's utterances, and which is written as SRT."""
    recording = Attached(name or "The upload", content)
    if (seconds := _FREE_SECONDS + len(content) // _MIN_BYTES_A_SECOND) < MAX_RECORDING_SECONDS:
        try:
            deque(decode(recording, seconds), maxlen=0)
        except TooLargeError:
            raise UserError(
                f"{recording} lasts over {seconds:,} seconds, which is too long for its size to hold speech."
            ) from None
    return translator.router.translator(source, [], DecodeOptions()).subtitles(recording)


def utterance_tokens(line: str) -> float:
    """The work of translating a line of such a document, in tokens of text."""
    utterance = cast(Utterance, line)
    return (utterance.end - utterance.start).total_seconds() * _TOKENS_A_SECOND
