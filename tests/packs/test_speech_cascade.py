"""Speech through a pretrained recogniser, with no pack."""

import json

import numpy as np
import pytest
import srt
import torch
import transformers as hf

from m2scale import Translator, UserError
from m2scale.media import recognition
from m2scale.media.audio import RATE
from tests.support.media import WORDS, audio_bytes

CPU, ASR = torch.device("cpu"), "hf:tones"
SIZES = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "d_model": 16}


def tones(*sentences, pause=1.0):
    """Each word is half a second of its own pitch."""
    times = np.arange(RATE // 2) / RATE
    spoken = [[0.3 * np.sin(2 * np.pi * (300 + 40 * WORDS.index(w)) * times) for w in s.split()] for s in sentences]
    return np.concatenate([part for words in spoken for part in (*words, np.zeros(int(pause * RATE)))])


class ToneReader:
    """A stand-in that gets every word right, so that the cascade's result is known."""

    def __init__(self):
        self.seconds = []

    def require_language(self, language):
        pass

    def transcribe(self, clips, language):
        self.seconds += [len(clip) / RATE for clip in clips]
        return [" ".join(self._words(clip)) for clip in clips]

    def _words(self, clip):
        windows = clip[: len(clip) // 800 * 800].reshape(-1, 800)
        steady = windows[np.abs(windows.reshape(-1, 8, 100)).max(2).min(1) > 0.1]
        heard = np.rint((np.abs(np.fft.rfft(steady)).argmax(1) * 20 - 300) / 40).astype(int)
        return [WORDS[run[0]] for run in np.split(heard, np.flatnonzero(np.diff(heard)) + 1) if len(run) > 3]


@pytest.fixture
def reader(monkeypatch):
    reader = ToneReader()
    monkeypatch.setattr(recognition, "load_recogniser", lambda *_: reader)
    return reader


def record(folder, name, samples):
    (folder / name).write_bytes(audio_bytes(samples))
    return str(folder / name)


def test_a_recording_gets_the_translation_of_its_transcript(model, reader, tmp_path):
    texts, translator = [" ".join(WORDS[:3]), "", " ".join(WORDS[3:7]), ""], Translator.load(model)
    files = [record(tmp_path, "a.wav", tones(texts[0])), " ", record(tmp_path, "b.wav", tones(texts[2]))]
    files.append(record(tmp_path, "silent.wav", np.zeros(RATE)))
    found = translator.candidates(files, "en", ["qaa", "en"], asr=ASR, glossary={WORDS[0]: "Term"})
    assert [best.text for (best,) in found["en"]] == texts
    assert found["qaa"] == translator.candidates(texts, "en", ["qaa"], glossary={WORDS[0]: "Term"})["qaa"]
    assert len(reader.seconds) == 2


def test_a_long_recording_is_heard_in_few_clips_without_its_silence(model, reader, tmp_path):
    sentences = [" ".join(WORDS[first : first + 8]) for first in range(10)]
    file = record(tmp_path, "talk.wav", tones(*sentences, pause=6))
    assert Translator.load(model).translate([file], "en", "en", asr=ASR) == [" ".join(sentences)]
    assert len(reader.seconds) == 2
    assert max(reader.seconds) <= 30


def test_the_command_writes_a_subtitle_for_each_utterance(model, reader, cli, tmp_path):
    sentences = [" ".join(WORDS[:4]), " ".join(WORDS[4:6])]
    command = ["translate", model, "--from", "en", "--to", "qaa", "-i", record(tmp_path, "a.wav", tones(*sentences))]
    status, out, _ = cli(*command, "--asr", ASR, "--format", "srt")
    cues = list(srt.parse(out))
    assert (status, [cue.content for cue in cues]) == (0, Translator.load(model).translate(sentences, "en", "qaa"))
    assert [cue.start.total_seconds() for cue in cues] == pytest.approx([0, 3], abs=0.2)
    assert "add --asr" in cli(*command)[2]
    assert "cannot have a wait" in cli(*command, "--asr", ASR, "--wait", "3")[2]


def test_a_wrong_language_or_name_is_refused_before_any_model_loads(model):
    translator = Translator.load(model)
    with pytest.raises(UserError, match="'fr'"):
        translator.translate([], "en", "fr", asr="hf:/no/such/folder")
    with pytest.raises(UserError, match="as hf:NAME or hf:FOLDER"):
        translator.translate([], "en", "qaa", asr="whisper")


def save_whisper(folder, is_multilingual=True):
    """It has random weights, and writes letters."""
    torch.manual_seed(0)
    marks = ["<|endoftext|>", "<|startoftranscript|>", "<|en|>", "<|jw|>", "<|transcribe|>", "<|notimestamps|>"]
    ids = {token: number for number, token in enumerate([*"abcdefghijklmnop", *marks])}
    tokens = {f"{name}_token_id": ids[marks[0]] for name in ("pad", "bos", "eos")}
    tokens["decoder_start_token_id"] = ids[marks[1]]
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    model = hf.WhisperForConditionalGeneration(hf.WhisperConfig(vocab_size=len(ids), **SIZES, **heads, **tokens))
    settings = {"suppress_tokens": [ids[mark] for mark in marks], "no_timestamps_token_id": ids[marks[5]]}
    languages = {"lang_to_id": {mark: ids[mark] for mark in marks[2:4]}, "task_to_id": {"transcribe": ids[marks[4]]}}
    settings |= {"is_multilingual": is_multilingual} | (languages if is_multilingual else {})
    model.generation_config = hf.GenerationConfig(**tokens, **settings)
    for part in (model, hf.WhisperFeatureExtractor(), hf.WhisperTokenizer(ids, [], extra_special_tokens=marks[1:])):
        part.save_pretrained(folder)
    return f"hf:{folder}"


def test_whisper_is_told_the_language_and_kept_from_looping(tmp_path):
    whisper, clips = recognition.load_recogniser(save_whisper(tmp_path / "all"), CPU), [tones(WORDS[0], pause=0.5)]
    ((looping, has_ended),), (text,) = whisper._generate(clips, "jav_Latn"), whisper.transcribe(clips, "jav_Latn")
    assert ("llllllll" in looping, has_ended) == (True, False)
    assert len(text) == len(looping) == 24 + 60
    assert len({text[first : first + 4] for first in range(len(text) - 3)}) == len(text) - 3
    assert whisper.transcribe([*clips, tones(*WORDS[:2], pause=0)[: RATE + 4000]], "jv")[0] == text
    whisper._model.config.max_target_positions = 14
    (long,) = whisper.transcribe([tones(" ".join(WORDS[:14]), pause=0)], "jv")
    assert list(map(len, long.split())) == [10, 10]  # seven seconds did not fit, so each half was heard by itself
    with pytest.raises(UserError, match="does not recognise German"):
        whisper.require_language("de")
    english = recognition.load_recogniser(save_whisper(tmp_path / "en", is_multilingual=False), CPU)
    assert english.transcribe(clips, "en-GB")[0]
    with pytest.raises(UserError, match="does not recognise Javanese"):
        english.require_language("jv")


def test_a_ctc_model_gives_its_own_text_in_sentence_case(tmp_path):
    torch.manual_seed(0)
    (tmp_path / "vocab.json").write_text(json.dumps({x: n for n, x in enumerate(["<pad>", "<unk>", "|", *"ABCDE"])}))
    convolution = {"conv_dim": [16], "conv_kernel": [320], "conv_stride": [320], "num_conv_pos_embedding_groups": 2}
    layers = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(vocab_size=8, **convolution, **layers))
    model.lm_head.bias.data[1] = -10
    for part in (model, hf.Wav2Vec2FeatureExtractor(), hf.Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json"))):
        part.save_pretrained(tmp_path)
    clip = np.random.default_rng(0).normal(0, 0.1, RATE).astype(np.float32)
    theirs = hf.pipeline("automatic-speech-recognition", str(tmp_path), device="cpu")(clip)["text"]
    assert theirs.isupper()
    ours = recognition.load_recogniser(f"hf:{tmp_path}", CPU).transcribe([clip, clip[:10]], "en")
    assert ours[0] == " ".join(theirs.split()).capitalize()
    model.wav2vec2.save_pretrained(tmp_path / "encoder")
    with pytest.raises(UserError, match="is no speech recogniser"):
        recognition.load_recogniser(f"hf:{tmp_path}/encoder", CPU)
