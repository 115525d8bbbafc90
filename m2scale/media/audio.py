"""From an audio file to samples, to the utterances between its pauses, and to log-mel frames."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np

from m2scale.media.decoding import RATE, decode
from m2scale.media.files import Attached

FRAME = RATE // 25  # samples in a frame of features
BANDS, STACKED = 80, 4  # a frame holds this many spectra
MAX_CLIP_SECONDS, MAX_RECORDING_SECONDS = 30, 2 * 3600

_WINDOW = 400
_PAUSE_FRAMES, MARGIN_FRAMES = 12, 4
_SILENT = 1e-4  # of full scale
_LOUD = 0.03  # of the loudest frames' amplitude: a frame above this is always speech
# A fainter stretch is speech if it stands 12 dB above the background for longer than a breath or a click does.
_FAINT_CONTRAST, _FAINT_FRAMES = 4.0, 15


def read_samples(file: Attached, max_seconds: int) -> np.ndarray:
    """A whole clip as one channel at RATE. For a long file, `recordings` needs less memory."""
    return np.concatenate(list(decode(file, max_seconds)))


def frame_levels(samples: np.ndarray) -> np.ndarray:
    """The root mean square of each whole frame."""
    frames = samples[: len(samples) // FRAME * FRAME].reshape(-1, FRAME)
    return np.sqrt(np.einsum("ij,ij->i", frames, frames) / FRAME)


def utterances(samples: np.ndarray, longest: int, at_pauses: bool = True) -> Iterator[slice]:
    """The spans of samples that hold speech. One of over `longest` frames is cut where it is quietest."""
    return utterance_spans(frame_levels(samples), longest, at_pauses)


def utterance_spans(levels: np.ndarray, longest: int, at_pauses: bool = True) -> Iterator[slice]:
    """The same as `utterances`, from the recording's `frame_levels`."""
    if not (levels > _SILENT).any():
        return
    speech = _speech_frames(levels)
    for run in _split_at_pauses(speech) if at_pauses else [speech]:
        first, end = max(0, run[0] - MARGIN_FRAMES), min(len(levels), run[-1] + 1 + MARGIN_FRAMES)
        while end - first > longest:
            earliest, latest = first + (longest + 1) // 2, min(first + longest, end - longest // 3)  # no sliver is left
            cut = earliest + int(levels[earliest : latest + 1].argmin())
            yield slice(first * FRAME, (first := cut) * FRAME)
        yield slice(first * FRAME, end * FRAME)


def _split_at_pauses(frames: np.ndarray) -> list[np.ndarray]:
    return np.split(frames, np.flatnonzero(np.diff(frames) > _PAUSE_FRAMES) + 1)


def _speech_frames(levels: np.ndarray) -> np.ndarray:
    """The sorted numbers of the loud frames, and of those between them that hold a fainter speaker."""
    loud = np.flatnonzero(levels > _LOUD * np.quantile(levels[levels > _SILENT], 0.95))
    found = [loud]
    for before, end in pairwise([-1, *loud, len(levels)]):
        if len(gap := levels[before + 1 : end]) < _FAINT_FRAMES:
            continue
        # The background is the higher of the lowest levels on each side. So room noise between digital silence and
        # speech does not stand out, and nor does an echo that dies away. Beyond the file's ends there is silence.
        left = np.minimum.accumulate(gap) if before >= 0 else 0
        right = np.minimum.accumulate(gap[::-1])[::-1] if end < len(levels) else 0
        faint = np.flatnonzero((gap > _FAINT_CONTRAST * np.maximum(left, right)) & (gap > _SILENT))
        found += [before + 1 + run for run in _split_at_pauses(faint) if len(run) >= _FAINT_FRAMES]
    return np.sort(np.concatenate(found))


def log_mel(samples: np.ndarray) -> np.ndarray:
    """[frames, STACKED × BANDS]. Each band is centred, so that loudness and the microphone matter less."""
    hop = FRAME // STACKED
    padded = np.pad(samples, (0, -len(samples) % FRAME + _WINDOW - hop))
    windows = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW)[::hop] * np.hanning(_WINDOW).astype(np.float32)
    power = np.abs(np.fft.rfft(windows, 512)) ** 2 @ _mel_filters()
    logs = np.log(np.maximum(power, 1e-6 * power.max()) + 1e-20)
    centred = logs - logs.mean(0)
    return (centred / (centred.std() + 1e-3)).reshape(-1, STACKED * BANDS)


@cache
def _mel_filters() -> np.ndarray:
    """[frequencies, bands]: triangles, evenly spaced in pitch."""
    mels = np.log1p(np.fft.rfftfreq(512, 1 / RATE) / 700)
    places = mels / mels[-1] * (BANDS + 1)
    return np.maximum(0, 1 - np.abs(places[:, None] - np.arange(1, BANDS + 1))).astype(np.float32)
