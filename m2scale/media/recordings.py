"""A recording as utterances, and their translations as subtitles."""

import tempfile
import threading
import weakref
from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import srt

from m2scale.media import audio
from m2scale.media.decoding import RATE, decode
from m2scale.media.files import Attached, attach
from m2scale.text.formats import Document

_SAMPLE_BYTES = 4
_IN_MEMORY_BYTES = 8 << 20  # two minutes


class Recording:
    """A decoded file. A long one waits in an unnamed temporary file, since an hour of samples takes 230 MB."""

    def __init__(self, file: Attached) -> None:
        self._samples = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._samples.close)
        for block in decode(file, audio.MAX_RECORDING_SECONDS):
            self._samples.write(block.tobytes())
        length, step = self._samples.tell() // _SAMPLE_BYTES, 1000 * audio.FRAME
        blocks = (self.read(slice(first, first + step)) for first in range(0, length + 1, step))
        self.levels = np.concatenate(list(map(audio.frame_levels, blocks)))

    def read(self, span: slice) -> np.ndarray:
        with self._lock:
            self._samples.seek(span.start * _SAMPLE_BYTES)
            return np.frombuffer(self._samples.read((span.stop - span.start) * _SAMPLE_BYTES), np.float32)


class Utterance(str):
    """A span of a recording. As a string it is the file's name, so it can be passed where a line is expected."""

    recording: Recording
    span: slice

    @property
    def samples(self) -> np.ndarray:
        return self.recording.read(self.span)

    @property
    def start(self) -> timedelta:
        return timedelta(seconds=self.span.start / RATE)

    @property
    def end(self) -> timedelta:
        return timedelta(seconds=self.span.stop / RATE)


def utterances_of(name: str, longest: int, at_pauses: bool = True) -> list[Utterance]:
    """Cuts a file into utterances of at most `longest` frames, beside the silence at their edges."""
    longest = min(longest + 2 * audio.MARGIN_FRAMES, audio.MAX_CLIP_SECONDS * RATE // audio.FRAME)
    recording, found = Recording(attach(name)), []
    for span in audio.utterance_spans(recording.levels, longest, at_pauses):
        found.append(utterance := Utterance(name))
        utterance.recording, utterance.span = recording, span
    return found


def as_subtitles(utterances: Sequence[Utterance]) -> Document:
    def write(texts: list[str], language: str) -> bytes:
        cues = zip(utterances, texts, strict=True)
        return srt.compose([srt.Subtitle(None, each.start, each.end, text) for each, text in cues]).encode()

    return Document(list(utterances), write)
