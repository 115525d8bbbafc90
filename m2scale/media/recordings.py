"""A recording as utterances, and their translations as subtitles."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import srt

from m2scale.media import audio
from m2scale.media.files import attach
from m2scale.text.formats import Document


class Utterance(str):
    """Stands for its recording's name where a line is expected, and is translated without another cut."""

    samples: np.ndarray
    start: timedelta
    end: timedelta


def utterances_of(name: str, longest: int, at_pauses: bool = True) -> list[Utterance]:
    """None has over `longest` frames, beside the silence at its edges."""
    longest = min(longest + 2 * audio.MARGIN_FRAMES, audio.MAX_CLIP_SECONDS * audio.RATE // audio.FRAME)
    samples, found = audio.read_samples(attach(name), audio.MAX_RECORDING_SECONDS), []
    for span in audio.utterances(samples, longest, at_pauses):
        found.append(each := Utterance(name))
        each.samples = samples[span]
        each.start, each.end = (timedelta(seconds=edge / audio.RATE) for edge in (span.start, span.stop))
    return found


def as_subtitles(utterances: Sequence[Utterance]) -> Document:
    def write(texts: list[str], language: str) -> bytes:
        cues = zip(utterances, texts, strict=True)
        return srt.compose([srt.Subtitle(None, each.start, each.end, text) for each, text in cues]).encode()

    return Document(list(utterances), write)
