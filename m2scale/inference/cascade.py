"""Translates speech with no training: a pretrained recogniser transcribes it, and the model translates the text."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from m2scale.media.audio import FRAME, MAX_CLIP_SECONDS, RATE
from m2scale.media.recognition import Recogniser
from m2scale.media.recordings import Utterance, as_subtitles, utterances_of
from m2scale.text.formats import Document
from m2scale.text.output import Found
from m2scale.text.sentences import join_translations
from m2scale.text.translation import Translation

_CLIPS_AT_ONCE = 8
_SUBTITLE_SECONDS = 10


class Cascade:
    """A line is a recording's name, or one utterance of a recording."""

    def __init__(
        self, recogniser: Recogniser, language: str, translate_text: Callable[[Sequence[str], Sequence[str]], Found]
    ) -> None:
        recogniser.require_language(language)
        self._recogniser, self._language, self._translate_text = recogniser, language, translate_text

    def subtitles(self, name: str) -> Document:
        """A recording as a document whose lines are its utterances, and which is written as SRT."""
        return as_subtitles(utterances_of(name, _SUBTITLE_SECONDS * RATE // FRAME))

    def translate(self, lines: Sequence[str], targets: Sequence[str]) -> Found:
        """Into the spoken language itself, it gives the transcript."""
        transcripts = self._transcripts(lines)
        found = self._translate_text(transcripts, [code for code in targets if code != self._language])
        found[self._language] = [[Translation(text, 0.0)] for text in transcripts]
        return {code: found[code] for code in targets}

    def _transcripts(self, lines: Sequence[str]) -> list[str]:
        clips = ((row, clip) for row, line in enumerate(lines) if line.strip() for clip in _clips(line))
        texts: list[list[str]] = [[] for _ in lines]
        while batch := list(islice(clips, _CLIPS_AT_ONCE)):
            rows, samples = zip(*batch, strict=True)
            for row, text in zip(rows, self._recogniser.transcribe(samples, self._language), strict=True):
                texts[row].append(" ".join(text.split()))
        return list(map(join_translations, texts))


def _clips(line: str) -> Iterator[np.ndarray]:
    """The line's speech. Whisper spends as long on any clip as on 30 seconds, so neighbouring utterances share one.

    Silence is left out, since Whisper invents words for it.
    """
    joined: list[np.ndarray] = []
    for utterance in [line] if isinstance(line, Utterance) else utterances_of(line, MAX_CLIP_SECONDS * RATE // FRAME):
        samples = utterance.samples
        if joined and sum(map(len, joined)) + len(samples) > MAX_CLIP_SECONDS * RATE:
            yield np.concatenate(joined)
            joined = []
        joined.append(samples)
    if joined:
        yield np.concatenate(joined)
