"""Recordings and pictures as people save them, and their way into prepared features."""

import io
import json
import shutil
import subprocess
import sys
import tracemalloc
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from data_tools.prepare import parts
from data_tools.prepare.pipeline import Preparation
from data_tools.prepare.report import write_report
from m2scale import UserError, storage
from m2scale.artifacts.run_config import load_extension_config
from m2scale.data.stream import Epochs
from m2scale.media import audio, pictures
from m2scale.media.features import FeatureKind, Features
from m2scale.media.files import Attached
from tests.support.media import audio_bytes, chords, picture_of, save_vision_transformer, write_speech
from tests.support.packs import pack_config_file
from tests.support.runs import train_plainly

SPEECH, TEXT = "en-speech", "old dog sees red fox"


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


def test_a_pretrained_encoder_reads_pictures_and_nothing_else(tmp_path):
    encoder, draw = save_vision_transformer(tmp_path), np.random.default_rng(0)
    dog, king = (features("picture", saved(picture_of(noun, draw), "PNG"), encoder) for noun in ("dog", "king"))
    assert dog.shape == (17, 16)
    assert not np.allclose(dog, king, atol=0.1)
    with pytest.raises(UserError, match="does not read speech"):
        features("speech", b"", encoder)


def speech_config(model, folder, corpus, *overrides):
    file = pack_config_file(folder, "speech", 1, {"train": [corpus]}, name=SPEECH, transcript="en")
    return load_extension_config(model, file, ["tasks.directions=hub", *overrides])


def prepared(config):
    preparation = Preparation(config)
    manifest = preparation.run()
    return manifest, write_report(preparation, manifest)


def test_common_voice_and_parquet_give_the_same_rows_and_count_the_damaged(model, tmp_path):
    texts = ["cat sees dog", '"old fox" calls king', "wolf likes goat", "bird finds cat", "poet helps dog"]
    clips = [audio_bytes(chords(text.replace('"', ""), 1), kind="MP3") for text in texts[:2]]
    clips += [b"junk", audio_bytes(np.ones(3100) / 2, rate=100), None]
    (tmp_path / "clips").mkdir()
    for number, clip in enumerate(clips[:4]):
        (tmp_path / f"clips/{number}.mp3").write_bytes(clip)
    rows = (f"speaker\t{number}.mp3\t{text}\t2\t\n" for number, text in enumerate(texts))
    (tmp_path / "train.tsv").write_text("client_id\tpath\tsentence\tup_votes\taccent\n" + "".join(rows))
    cells = [{"bytes": clip, "path": "gone.mp3"} for clip in clips]
    parquet.write_table(pa.table({"audio": cells, "text": texts}), tmp_path / "train.parquet")
    found = []
    for corpus in (
        {"file": "train.tsv", "columns": ["path", "sentence"], "folder": "clips"},
        {"file": "train.parquet", "columns": ["audio", "text"]},
    ):
        manifest, report = prepared(speech_config(model, tmp_path, corpus | {"languages": [SPEECH, "en"]}))
        assert (report["corpora"][0]["kept"], report["corpora"][0]["dropped"]) == (2, {"damaged": 2, "too_long": 1})
        batches = Epochs(manifest.store, manifest.train[f"en:{SPEECH}"], 30, seed=0)
        found.append([{code: own.rows() for code, own in batches.batch(n).items()} for n in range(len(batches))])
    assert found[0] == found[1]
    assert len(found[0]) == 2  # 30 tokens would hold both transcripts, but 30 frames only one clip
    with pytest.raises(UserError, match="should have the columns path, text, but has: client_id"):
        prepared(
            speech_config(
                model, tmp_path, {"file": "train.tsv", "languages": [SPEECH, "en"], "columns": ["path", "text"]}
            )
        )


def test_recordings_are_read_again_when_they_appear_or_change(model, tmp_path):
    clips = [Path(name) for name in write_speech(tmp_path, "train", 5, seed=3)["en-speech"]]
    config = speech_config(model, tmp_path, {"file": "train.tsv", "languages": [SPEECH, "en"]})
    contents = [clip.read_bytes() for clip in clips]

    def kept():
        return prepared(config)[1]["corpora"][0]["kept"]

    for clip in clips:
        clip.unlink()
    with pytest.raises(UserError, match="5 damaged"):
        kept()
    for clip, content in zip(clips, [b"half a download", *contents[1:]], strict=True):
        clip.write_bytes(content)
    assert kept() == 4
    clips[0].write_bytes(contents[0])
    assert kept() == 5
    for clip in clips:
        clip.unlink()
    assert kept() == 5  # the prepared folder has their copies


def test_a_read_that_failed_once_is_tried_again(model, tmp_path, monkeypatch):
    write_speech(tmp_path, "train", 5, seed=3)
    config = speech_config(model, tmp_path, {"file": "train.tsv", "languages": [SPEECH, "en"]})

    def flaky(location, read=storage.read_bytes):
        if location.endswith("train-2.wav"):
            raise OSError("Input/output error")
        return read(location)

    with monkeypatch.context() as patch:
        patch.setattr(storage, "read_bytes", flaky)
        assert prepared(config)[1]["corpora"][0]["dropped"] == {"damaged": 1}
    assert prepared(config)[1]["corpora"][0]["kept"] == 5


def test_a_run_that_has_begun_keeps_its_rows_when_a_missing_recording_appears(model, tmp_path):
    late = Path(write_speech(tmp_path, "train", 5, seed=3)["en-speech"][0]).rename(tmp_path / "late")
    config = speech_config(model, tmp_path, {"file": "train.tsv", "languages": [SPEECH, "en"]})
    train_plainly(config)
    late.rename(tmp_path / "train-0.wav")
    assert prepared(config)[1]["corpora"][0]["kept"] == 4


def test_ten_times_the_audio_takes_no_more_memory(model, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "FEATURED_PART_ROWS", 20)
    write_speech(tmp_path, "train", 400, seed=3)

    def peak(rows):
        corpus = {"file": "train.tsv", "languages": [SPEECH, "en"], "lines": f":{rows}"}
        config = speech_config(model, tmp_path, corpus, f"run_dir={tmp_path}/run-{rows}")
        tracemalloc.start()
        Preparation(config).run()
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(20)  # what is imported and cached
    assert peak(400) < 1.2 * peak(40)


def test_a_pool_of_actors_makes_the_features_and_redoes_only_what_is_missing(cli, model, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "FEATURED_PART_ROWS", 20)
    write_speech(tmp_path, "train", 100, seed=3)
    speech_config(model, tmp_path, {"file": "train.tsv", "languages": [SPEECH, "en"]})
    command = "prepare", tmp_path / "config.yaml", "tasks.directions=hub", f"train.init_from={model}", "--json"
    assert json.loads(cli(*command)[1])["corpora"][0]["kept"] == 100
    lost, *kept = files = sorted((tmp_path / "run/data/features").iterdir())
    times = [file.stat().st_mtime_ns for file in kept]
    lost.unlink()
    assert cli(*command)[0] == 0
    assert (len(files), lost.exists(), [file.stat().st_mtime_ns for file in kept]) == (5, True, times)


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng is not installed")
def test_a_text_corpus_is_spoken_and_called_synthetic(model, tmp_path):
    (tmp_path / "text").write_text("cat sees dog\n--version; $(ls) [[h@l'oU]]\n")
    corpus = {"files": {SPEECH: "text", "en": "text"}, "voices": ["en-us", "en-us+f2"]}
    _, report = prepared(speech_config(model, tmp_path, corpus))
    assert report["corpora"][0]["kept"] == 2
    assert "synthetic" in report["warnings"][0]
    with pytest.raises(UserError, match="no voice zzz"):
        prepared(speech_config(model, tmp_path, corpus | {"voices": ["zzz"]}))
