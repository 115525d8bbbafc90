"""Decodes an audio file to its end, in blocks of mono samples at 16 kHz."""

import io
import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from m2scale.errors import UserError, require_extra
from m2scale.media.files import Attached, TooLargeError

RATE = 16_000

# FFmpeg also reads playlists, which name other files and URLs, and it would decode a cover picture of any size.
_OPTIONS = {
    "format_whitelist": "wav,w64,aiff,au,caf,nistsphere,flac,mp3,ogg",
    "protocol_whitelist": "none",
    "max_pixels": "1",
}
_OGG_FIRST_PAGE = re.compile(b"OggS\x00\x02")
_BLOCK_SECONDS = 10
_RATES = range(100, 768_001)


def require_decoder() -> None:
    require_extra("media", "Speech", "av", "soxr")


def decode(file: Attached, max_seconds: int) -> Iterator[np.ndarray]:
    """Yields float32 blocks. The limit counts what is decoded, since a header can give any length."""
    require_decoder()
    import av
    import soxr

    seconds = 0.0
    try:
        for rate, frames in groupby(_frames(file), lambda frame: frame.sample_rate):  # joined files may differ in it
            if rate not in _RATES:
                raise UserError(f"{file:.300} is damaged: its sample rate is {rate:,} Hz.")
            resampler, step = soxr.ResampleStream(rate, RATE, 1), _BLOCK_SECONDS * rate
            for samples in map(_mono, frames):
                if (seconds := seconds + len(samples) / rate) > max_seconds + 1e-6:
                    raise TooLargeError(f"{file:.300} is over {max_seconds:,} seconds long, the limit. Split it.")
                if not np.isfinite(samples).all():
                    raise UserError(f"{file:.300} is damaged: some of its samples are not numbers.")
                for first in range(0, len(samples), step):
                    yield resampler.resample_chunk(samples[first : first + step])
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
    except MemoryError:  # FFmpeg's own is one of its errors too, but says nothing about the file
        raise
    except av.FFmpegError as error:
        raise UserError(f"{file:.300} is damaged, or is not WAV, FLAC, MP3 or Ogg: {error.strerror}.") from None
    if not seconds:
        raise UserError(f"{file:.300} is damaged: it holds no sound.")


def _frames(file: Attached) -> Iterator[Any]:
    import av

    for start, end in pairwise([*_stream_starts(file.content), len(file.content)]):
        with av.open(io.BytesIO(file.content[start:end]), "r", options=_OPTIONS, metadata_errors="ignore") as container:
            if not container.streams.audio:
                continue
            stream, decoded = container.streams.audio[0], 0
            for packet in container.demux(stream):
                try:
                    frames = packet.decode()
                except av.InvalidDataError:
                    if container.format.name == "mp3":  # joined MP3s have tags between their frames
                        continue
                    raise
                decoded += sum(frame.samples for frame in frames)
                yield from frames
            # FFmpeg passes over a FLAC's damaged frames. Its header has the exact length, or none.
            if container.format.name == "flac" and decoded < (stream.duration or 0):
                raise UserError(f"{file:.300} is damaged: it has {decoded:,} of its {stream.duration:,} samples.")


def _stream_starts(content: bytes) -> Iterator[int]:
    """The offset of each recording in a chained Ogg or in joined WAVs, which FFmpeg cannot always read as one."""
    yield (start := 0)
    if content.startswith(b"OggS"):
        for page in _OGG_FIRST_PAGE.finditer(content, 1):
            # The first pages of streams that play together are adjacent.
            if not _OGG_FIRST_PAGE.match(content, content.rfind(b"OggS", 0, page.start())):
                yield page.start()
    elif content.startswith(b"RIFF"):
        while content.startswith(
            b"RIFF", start := start + 8 + int.from_bytes(content[start + 4 : start + 8], "little")
        ):
            yield start


def _mono(frame: Any) -> np.ndarray:
    """The mean of a frame's channels, from -1 to 1."""
    values = frame.to_ndarray()
    channels = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
    samples = channels.astype(np.float32)
    if values.dtype.kind != "f":
        full_scale = 2.0 ** (frame.format.bits - 1)
        samples = samples / full_scale - (values.dtype.kind == "u")
    return samples.mean(1)
