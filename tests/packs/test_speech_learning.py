"""Generated speech reaches languages that its pack never met."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
import srt
from sacrebleu import corpus_bleu
from starlette.testclient import TestClient

from m2scale import Translator, UserError
from m2scale.artifacts.run_config import load_extension_config
from m2scale.serving.app import build_app
from m2scale.serving.service import Settings
from m2scale.training.loop import train
from tests.support.media import audio_bytes, chords, save_whisper, write_speech
from tests.support.packs import extend, pack_config_file, with_kind
from tests.support.runs import Recorder, saved_digests, train_plainly

SPEECH = "en-speech"
WAYS = {  # the corpus's text, the steps, and the pack's settings
    "transcripts": (["en"], 120, {"transcript": "en"}),
    "translations": (["qab"], 300, {}),
    "both": (["en", "qab"], 100, {"transcript": "en"}),
    "recogniser": (["en"], 150, {"transcript": "en"}),
    "distillation": (["en"], 80, {"transcript": "en", "distil": True}),
    "interactive": (["en", "qab"], 200, {"transcript": "en", "interactive": True}),
}
FROM_SPEECH = "tasks.directions=hub", "train.batch_tokens=600"


def bleu(lines, references):
    return corpus_bleu(lines, [references]).score


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech")
    write_speech(folder, "train", 500, seed=3)
    return folder, write_speech(folder, "test", 40, seed=9)


def speech_data(folder, languages):
    train, valid = ([{"file": f"{name}.tsv", "languages": [SPEECH, *languages]}] for name in ("train", "test"))
    return {"root": str(folder), "prepared": str(folder / "prepared"), "train": train, "valid": valid}


@pytest.fixture(scope="module")
def extended(fluent_model, recorded, tmp_path_factory):
    @functools.cache
    def with_pack(way):
        folder, (languages, steps, settings) = tmp_path_factory.mktemp(way), WAYS[way]
        settings = settings | ({"encoder": save_whisper(folder / "whisper")} if way == "recogniser" else {})
        data = speech_data(recorded[0], languages)
        return extend(fluent_model, folder, "speech", steps, *FROM_SPEECH, data=data, name=SPEECH, layers=1, **settings)

    return with_pack


@pytest.mark.parametrize("way", [with_kind(way, "synchronous") if way == "interactive" else way for way in WAYS])
def test_speech_reaches_every_language(extended, recorded, way):
    texts = recorded[1]
    found = Translator.load(extended(way)).candidates(texts[SPEECH], SPEECH, ["qab", "qaa", "en"])
    scores = {code: bleu([best.text for best, *_ in own], texts[code]) for code, own in found.items()}
    assert min(scores.values()) > (50 if way == "translations" else 75), scores


def test_the_cascade_translates_the_transcript(extended, recorded):
    translator, files = Translator.load(extended("transcripts")), recorded[1][SPEECH]
    transcripts = translator.translate(files, SPEECH, "en")
    assert translator.translate(files, SPEECH, "qaa", via="en") == translator.translate(transcripts, "en", "qaa")


def test_a_long_recording_is_cut_at_its_pauses_and_subtitled(cli, extended, recorded, tmp_path):
    model, texts = extended("transcripts"), recorded[1]
    spoken = [part for n, text in enumerate(texts["en"][:12]) for part in (np.zeros(44100), chords(text, n, 44100))]
    (tmp_path / "talk.flac").write_bytes(audio_bytes(np.repeat(np.concatenate(spoken)[:, None], 2, 1), 44100, "FLAC"))
    (tmp_path / "names").write_text(f"{tmp_path}/talk.flac\n\n")
    command = "translate", model, f"--from={SPEECH}", "--to=qab", "-i"
    written = cli(*command, tmp_path / "names", "--format=srt")[1]
    cues, starts = list(srt.parse(written)), np.cumsum(list(map(len, spoken)))[::2] / 44100
    assert [cue.start.total_seconds() for cue in cues] == pytest.approx(starts, abs=0.25)
    assert bleu([cue.content for cue in cues], texts["qab"][:12]) > 75
    assert cli(*command, tmp_path / "names")[1] == " ".join(cue.content for cue in cues) + "\n\n"
    assert cli(*command, tmp_path / "talk.flac", "--format=srt")[1] == written

    client, wish = (
        TestClient(build_app(Translator.load(model), Settings(None, None, 10**6, 8))),
        {"source": SPEECH, "target": "qab"},
    )
    answer = client.post(
        "/translate_file", data=wish, files={"file": ("talk.flac", (tmp_path / "talk.flac").read_bytes())}
    )
    assert client.get(answer.json()["translatedFileUrl"]).text == written
    assert "Upload it" in client.post("/translate", json=wish | {"q": texts[SPEECH][0]}).json()["error"]
    assert client.post("/translate_file", data=wish, files={"file": (texts[SPEECH][0], b"")}).status_code == 400


def test_a_damaged_recording_is_named_and_the_rest_refused(extended, recorded, tmp_path):
    translator, file = Translator.load(extended("transcripts")), recorded[1][SPEECH][0]
    (tmp_path / "cut.wav").write_bytes(Path(file).read_bytes()[:30])
    for lines, target, options, cause in [
        ([file, f"{tmp_path}/cut.wav"], "qab", {}, "cut.wav is damaged"),
        ([f"{tmp_path}/gone.wav"], "qab", {}, "Cannot read .*gone.wav"),
        ([file], "qab", {"glossary": {"cat": "x"}}, "cannot have a glossary"),
        ([file], "qab", {"wait": 2}, "cannot have a wait"),
        ([file], SPEECH, {}, "no text of its own"),
    ]:
        with pytest.raises(UserError, match=cause):
            translator.translate(lines, SPEECH, target, **options)


def test_speech_merges_and_is_scored_and_changes_nothing_old(cli, extended, fluent_model, recorded, tmp_path):
    texts = recorded[1]
    assert cli("merge", fluent_model, extended("transcripts"), "--out", tmp_path / "merged")[0] == 0
    before, after = (
        Translator.load(each).candidates(texts["qaa"], "qaa", ["en", "qab"])
        for each in (fluent_model, tmp_path / "merged")
    )
    assert before == after
    for code in (SPEECH, "qaa"):
        (tmp_path / code).write_text("\n".join(texts[code]))
    result = json.loads(
        cli("evaluate", tmp_path / "merged", *(f"{c}={tmp_path / c}" for c in (SPEECH, "qaa")), "--json")[1]
    )
    assert list(result["directions"]) == [f"{SPEECH}:qaa"]
    assert min(result["zero_shot_bleu"], result["pivot_bleu"]) > 75
    assert cli("merge", extended("transcripts"), "--languages=qaa,qab", "--out", tmp_path / "less")[0] == 0
    assert Translator.load(tmp_path / "less").sources == []


def stop_early(worker):
    train(worker, Recorder(stop_after=3))


def test_speech_trains_on_two_workers_and_resumes_exactly(fluent_model, recorded, tmp_path):
    data = speech_data(recorded[0], ["en", "qab"])
    file = pack_config_file(tmp_path, "speech", 6, data, name=SPEECH, layers=1, transcript="en")
    whole, cut = (
        load_extension_config(fluent_model, file, [*FROM_SPEECH, f"run_dir={tmp_path / name}", "model.dropout=0.1"])
        for name in ("whole", "cut")
    )
    train_plainly(whole, 2)
    train_plainly(cut, 2, stop_early)
    assert saved_digests(cut.run_dir)[0] == 3
    train_plainly(cut, 2)
    assert saved_digests(cut.run_dir) == saved_digests(whole.run_dir)
