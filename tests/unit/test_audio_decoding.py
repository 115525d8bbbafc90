"""A recording is decoded to its end, with every speaker in it, and in little memory."""

import io

import numpy as np
import pytest
import soundfile
import soxr

from m2scale import UserError
from m2scale.media import audio
from m2scale.media.files import Attached
from tests.support.media import audio_bytes


def tone(seconds, rate=16000, pitch=440):
    return 0.5 * np.sin(2 * np.pi * pitch * np.arange(int(seconds * rate)) / rate)


def decoded(content):
    return audio.read_samples(Attached("the file", content), 60)


def mp3_without_a_length():
    """A variable bit rate, a start that needs a high one, and no Xing frame."""
    samples = np.concatenate([np.random.default_rng(0).uniform(-0.9, 0.9, 16000), tone(5) / 100])
    content = audio_bytes(samples, kind="MP3", bitrate_mode="VARIABLE", compression_level=0)
    assert b"Xing" in content[:40]
    return content[content.index(content[:2], 200) :]


def flac_without_a_length():
    content = bytearray(audio_bytes(tone(6), kind="FLAC"))
    content[22:42] = bytes(20)  # the count of samples and their MD5, which an encoder cannot write into a pipe
    return bytes(content)


def joined(kind, rate, **options):
    return audio_bytes(tone(3), kind=kind, **options) + audio_bytes(tone(3, rate), rate, kind, **options)


SIX_SECONDS = {
    "MP3 without a Xing frame": mp3_without_a_length,
    "FLAC of unknown length": flac_without_a_length,
    "joined MP3s": lambda: joined("MP3", 16000),
    "joined MP3s of two rates": lambda: joined("MP3", 44100),
    "chained Vorbis": lambda: joined("OGG", 16000),
    "chained Vorbis of two rates": lambda: joined("OGG", 22050),
    "chained Opus": lambda: joined("OGG", 48000, subtype="OPUS"),
    "joined WAVs": lambda: joined("WAV", 8000),
}


@pytest.mark.parametrize("name", SIX_SECONDS)
def test_a_recording_is_decoded_to_its_end(name):
    samples = decoded(SIX_SECONDS[name]())
    assert len(samples) / 16000 == pytest.approx(6, abs=0.25)
    assert np.abs(np.fft.rfft(samples[-16000:])).argmax() == pytest.approx(440, abs=2)


def test_a_long_mp3_has_no_gaps():
    content = audio_bytes(tone(25, 44100), 44100, "MP3")
    whole = soxr.resample(soundfile.read(io.BytesIO(content))[0], 44100, 16000)
    assert np.abs(decoded(content) - whole).max() < 0.01


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW"])
def test_every_sample_format_gives_the_mean_of_the_channels(subtype):
    content = audio_bytes(np.stack([tone(1), tone(1) / 2], 1), subtype=subtype)
    assert np.abs(decoded(content) - 0.75 * tone(1)).max() < 0.02


def test_a_flac_that_was_cut_off_is_refused():
    content = audio_bytes(tone(6), kind="FLAC")
    with pytest.raises(UserError, match="the file is damaged"):
        decoded(content[: len(content) // 2])


def test_a_playlist_is_not_followed_to_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.wav").write_bytes(audio_bytes(tone(1)))
    with pytest.raises(UserError, match="is not WAV, FLAC, MP3 or Ogg"):
        decoded(b"ffconcat version 1.0\nfile other.wav\n")


def test_a_faint_speaker_is_kept_and_the_room_noise_is_not():
    pause = np.zeros(32000)
    samples = np.concatenate([tone(2), pause, tone(2) / 100, pause, tone(2), pause])
    samples += np.random.default_rng(0).normal(0, 3e-4, len(samples))
    spans = [(round(span.start / 16000), round(span.stop / 16000)) for span in audio.utterances(samples, 500)]
    assert spans == [(0, 2), (4, 6), (8, 10)]
