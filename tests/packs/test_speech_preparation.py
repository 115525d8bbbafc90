"""The way of recordings into prepared features."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest

from data_tools.prepare import parts
from data_tools.prepare.pipeline import Preparation
from data_tools.prepare.report import write_report
from m2scale import UserError, storage
from m2scale.artifacts.run_config import load_extension_config
from m2scale.data.stream import Epochs
from tests.support.media import audio_bytes, chords, write_speech
from tests.support.packs import pack_config_file
from tests.support.runs import train_plainly

SPEECH = "en-speech"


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
        columns = [batches.batch(n).items() for n in range(len(batches))]
        found.append([{code: (c.values.tolist(), c.lengths.tolist()) for code, c in batch} for batch in columns])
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


@pytest.mark.integration
def test_a_run_that_has_begun_keeps_its_rows_when_a_missing_recording_appears(model, tmp_path):
    late = Path(write_speech(tmp_path, "train", 5, seed=3)["en-speech"][0]).rename(tmp_path / "late")
    config = speech_config(model, tmp_path, {"file": "train.tsv", "languages": [SPEECH, "en"]})
    train_plainly(config)
    late.rename(tmp_path / "train-0.wav")
    assert prepared(config)[1]["corpora"][0]["kept"] == 4


@pytest.mark.integration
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


@pytest.mark.integration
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
