"""Recordings and pictures as people save them."""

import io
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from m2scale import UserError
from m2scale.media import audio, pictures
from m2scale.media.features import FeatureKind, Features
from m2scale.media.files import Attached
from tests.support.media import audio_bytes, chords, picture_of, save_vision_transformer

TEXT = "old dog sees red fox"


def features(medium, content, encoder=None):
    reader = Features(FeatureKind(medium, encoder, 56), "cpu")
    return reader.of([reader.read(Attached("the file", content))])[0].astype(float)


@pytest.mark.parametrize(
    ("kind", "rate", "channels"), [("WAV", 8000, 1), ("FLAC", 96000, 6), ("MP3", 44100, 2), ("OGG", 22050, 2)]
)
def test_every_kind_of_recording_gives_the_same_frames(kind, rate, channels):
    wanted = features("speech", audio_bytes(chords(TEXT, 1)))
    samples = np.repeat(soxr.resample(chords(TEXT, 1), 16000, rate)[:, None], channels, 1) / 3
    found = features("speech", audio_bytes(samples, rate, kind))
    assert abs(len(found) - len(wanted)) <= 1
    assert np.corrcoef(found[:25].ravel(), wanted[:25].ravel())[0, 1] > 0.9


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is damaged"),
        (b"<html>", "is damaged"),
        (audio_bytes(np.zeros(0)), "holds no sound"),
        (audio_bytes(np.zeros(9000)), "is silent"),
        (audio_bytes(np.ones(3100) / 2, rate=100), "over 30 seconds"),
    ],
    ids=range(5),
)
def test_a_recording_that_cannot_be_used_is_named(content, cause):
    with pytest.raises(UserError, match=f"the file.* {cause}"):
        features("speech", content)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 60)), min_size=1, max_size=5), st.integers(4, 50))
def test_utterances_hold_all_the_sound_in_order_and_none_is_too_long(stretches, longest):
    samples = np.repeat(np.concatenate([[0.0] * quiet + [0.5] * loud for quiet, loud in stretches]), audio.FRAME)
    found = list(audio.utterances(samples, longest))
    assert all(0 < each.stop - each.start <= longest * audio.FRAME for each in found)
    assert all(first.stop <= second.start for first, second in pairwise(found))
    assert sum(samples[each].sum() for each in found) == samples.sum()


def saved(image, kind, **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def test_every_kind_of_picture_gives_the_same_patches():
    image = picture_of("dog", np.random.default_rng(0))
    turned, grey = Image.Exif(), image.convert("L")
    turned[0x0112] = 6
    for first, second in [
        (image, saved(image.resize((3000, 900)), "JPEG")),
        (image, saved(image.convert("CMYK"), "JPEG", quality=95)),
        (image, saved(image.quantize(), "PNG")),
        (image, saved(image.rotate(90, expand=True), "JPEG", quality=95, exif=turned)),
        (grey, saved(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), "PNG")),
        (Image.new("RGB", (9, 9), "white"), saved(Image.new("RGBA", (1, 1)), "PNG")),
    ]:
        assert np.abs(features("picture", saved(first, "PNG")) - features("picture", second)).mean() < 0.06


def test_a_picture_that_cannot_be_used_is_named(monkeypatch):
    content = saved(picture_of("dog", np.random.default_rng(0)), "PNG")
    with pytest.raises(UserError, match="the file is damaged"):
        features("picture", content[:500])
    monkeypatch.setattr(pictures, "MAX_PIXELS", 1000)
    with pytest.raises(UserError, match="over 1,000 pixels"):
        features("picture", content)


_PEAK_OF_READING = """
import sys
from m2scale.media.files import attach
from m2scale.media.pictures import read_pixels
pixels = read_pixels(attach(sys.argv[1]), 32)
print(pixels[0, 0, 0], pixels[-1, -1, 0], open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.integration
def test_a_huge_picture_is_shrunk_as_it_is_decoded(tmp_path):
    image = Image.new("1", (8000, 6000), 1)
    image.paste(0, (0, 0, 4000, 3000))
    image.save(tmp_path / "huge.png")
    command = [sys.executable, "-c", _PEAK_OF_READING, tmp_path / "huge.png"]
    black, white, kilobytes = map(float, subprocess.check_output(command).split())
    assert (black, white) == (0, 1)
    assert kilobytes < 300_000  # two copies of it in RGBA take 375,000


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "LA", "P", "I;16"])
def test_shrinking_keeps_colours_transparency_and_orientation(mode, monkeypatch):
    image, turned = picture_of("dog", np.random.default_rng(0)).resize((480, 400)), Image.Exif()
    turned[0x0112] = 6
    deep = Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257)
    image = deep if mode == "I;16" else image.convert(mode)
    if "A" in mode:
        image.putalpha(100)
    whole = features("picture", content := saved(image, "PNG", exif=turned))
    monkeypatch.setattr(pictures, "_WHOLE_PIXELS", 0)
    monkeypatch.setattr(pictures, "_SHRUNK_SIDE", 96)
    assert np.abs(features("picture", content) - whole).mean() < 0.03
    with pytest.raises(UserError, match="the file is damaged"):
        features("picture", content[: len(content) // 2])


@pytest.mark.integration
def test_a_pretrained_encoder_reads_pictures_and_nothing_else(tmp_path):
    encoder, draw = save_vision_transformer(tmp_path), np.random.default_rng(0)
    dog, king = (features("picture", saved(picture_of(noun, draw), "PNG"), encoder) for noun in ("dog", "king"))
    assert dog.shape == (17, 16)
    assert not np.allclose(dog, king, atol=0.1)
    with pytest.raises(UserError, match="does not read speech"):
        features("speech", b"", encoder)
