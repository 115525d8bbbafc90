"""From an audio file to samples, to the stretches between its pauses, and to log-mel frames."""

import io
from collections.abc import Iterator
from functools import cache

import numpy as np

from m2scale.errors import UserError, require_extra
from m2scale.media.files import Attached, TooLargeError

RATE = 16_000
FRAME = RATE // 25  # samples in a frame of features
BANDS, STACKED = 80, 4  # a frame holds this many spectra
MAX_CLIP_SECONDS, MAX_RECORDING_SECONDS = 30, 2 * 3600

_WINDOW, _BLOCK_VALUES = 400, 1 << 20
_PAUSE_FRAMES, MARGIN_FRAMES = 12, 4
_QUIET, _SILENT = 0.03, 1e-4  # of the loud frames' amplitude; and of full scale


def read_samples(file: Attached, max_seconds: int) -> np.ndarray:
    """One channel at RATE. The limit counts what is decoded, since a header can say anything."""
    require_extra("media", "Speech", "soundfile", "soxr")
    import soundfile
    import soxr

    parts, seconds = [np.zeros(0, np.float32)], 0.0
    try:
        with soundfile.SoundFile(io.BytesIO(file.content)) as sound:
            resampler = soxr.ResampleStream(sound.samplerate, RATE, 1)
            size = min(_BLOCK_VALUES // sound.channels, 60 * sound.samplerate)
            while len(block := sound.read(size, "float32", always_2d=True)):
                if (seconds := seconds + len(block) / sound.samplerate) > max_seconds:
                    raise TooLargeError(f"{file:.300} is over {max_seconds:,} seconds long, the limit. Split it.")
                parts.append(resampler.resample_chunk(block.mean(1)))
            parts.append(resampler.resample_chunk(parts[0], last=True))
    except soundfile.LibsndfileError as error:
        raise UserError(f"{file:.300} is damaged, or is not WAV, FLAC, MP3 or Ogg: {error.error_string}") from None
    samples = np.concatenate(parts)
    if not (len(samples) and np.isfinite(samples).all()):
        raise UserError(f"{file:.300} is damaged: it holds no sound.")
    return samples


def utterances(samples: np.ndarray, longest: int, at_pauses: bool = True) -> Iterator[slice]:
    """The stretches with sound. One of over `longest` frames is cut where it is quietest."""
    frames = samples[: len(samples) // FRAME * FRAME].reshape(-1, FRAME)
    levels = np.sqrt(np.einsum("ij,ij->i", frames, frames) / FRAME)
    if not (levels > _SILENT).any():
        return
    loud = np.flatnonzero(levels > _QUIET * np.quantile(levels[levels > _SILENT], 0.95))
    for run in np.split(loud, np.flatnonzero(np.diff(loud) > _PAUSE_FRAMES) + 1) if at_pauses else [loud]:
        first, end = max(0, run[0] - MARGIN_FRAMES), min(len(levels), run[-1] + 1 + MARGIN_FRAMES)
        while end - first > longest:
            earliest, latest = first + (longest + 1) // 2, min(first + longest, end - longest // 3)  # no sliver is left
            cut = earliest + int(levels[earliest : latest + 1].argmin())
            yield slice(first * FRAME, (first := cut) * FRAME)
        yield slice(first * FRAME, end * FRAME)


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
