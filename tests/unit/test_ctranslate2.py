"""Exports as stock CTranslate2 and SentencePiece run them, beside our own model."""

import io
import json
import re
import shlex
import unicodedata
from pathlib import Path

import ctranslate2
import numpy as np
import pytest
import sentencepiece
import torch
from hypothesis import given
from hypothesis import strategies as st

from m2scale.artifacts.model_folder import ModelFolder, write_tensors, write_vocabulary
from m2scale.artifacts.model_index import Route
from m2scale.config import schema
from m2scale.data.vocabulary import END, Vocabulary, normalize
from m2scale.export.ct2.folder import export_directions
from m2scale.export.ct2.vocabulary import sentencepiece_file
from m2scale.inference.loaded import LoadedModel
from m2scale.languages.direction import Direction
from m2scale.model.keys import all_modules
from m2scale.model.specs import build_module
from m2scale.search.beam import Search
from tests.support.ct2 import assert_runs_as_ours, load_pieces, manual_blocks
from tests.support.runs import small_config_file
from tests.support.stored import FORMAT_2, format_2_lines

STORED, PACKS = FORMAT_2 / "run/model", FORMAT_2 / "packs"
LINES = [*format_2_lines("qaa"), "ka", "kaka 47 é tinu " * 6]
GROUP = {"both": {"languages": ["qaa", "qab"]}}
SIZES = {"width": 32, "heads": 2, "feed_forward": 48, "encoder_layers": 2, "decoder_layers": 2, "dropout": 0.0}


def random_model(folder, vocabulary=None, **settings):
    """Every weight is disturbed, since offsets, adapters and norms start at values that would hide a mistake."""
    stored, folder = ModelFolder(str(STORED)), str(folder)
    vocabulary = vocabulary or stored.vocabulary("qaa")
    config = schema.Model(**SIZES | {"bridge": {"layers": 1}} | settings)
    generator, modules = torch.Generator().manual_seed(0), {}
    for key in all_modules(stored.languages, config):
        weights = build_module(key, config, dict.fromkeys(stored.languages, len(vocabulary))).state_dict()
        weights = {name: each + 0.1 * torch.randn(each.shape, generator=generator) for name, each in weights.items()}
        modules[str(key)] = write_tensors(folder, f"modules/{key}", weights)
    vocabularies = {code: write_vocabulary(folder, code, vocabulary.model) for code in stored.languages}
    stored.index.model_copy(update={"shape": config, "modules": modules, "vocabularies": vocabularies}).publish(folder)
    return ModelFolder(folder)


def exported(model, tmp_path, precision="fp32"):
    export_directions(model, [Direction("qaa", "qab")], precision, str(tmp_path / precision))
    return tmp_path / precision / "qaa-qab"


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"bridge": {"kind": "none"}, "tie_output": True},
        {"bridge": {"kind": "sel", "layers": 2}, "rotary": True, "qk_norm": True},
        {"rotary": True},
        {"qk_norm": True},
        {"groups": GROUP, "tie_output": True},
        {"adapters": {"qaa": 4, "qab": 6}},
        {"adapters": {"qab": 6}, "rotary": True},
        {"representor": True, "groups": GROUP},
        {"representor": True, "encoder_layers": 1},
    ],
    ids=str,
)
def test_each_architecture_runs_as_ours(tmp_path, settings):
    model = random_model(tmp_path / "model", **settings)
    assert_runs_as_ours(model, exported(model, tmp_path), LINES)


@pytest.mark.parametrize(
    "view",
    [
        {},
        pytest.param({"domain": "domain"}, marks=pytest.mark.needs_kind("domain")),
        pytest.param({"decoder": "causal"}, marks=pytest.mark.needs_kind("causal")),
        pytest.param({"decoder": "agreement"}, marks=pytest.mark.needs_kind("agreement")),
    ],
    ids=str,
)
def test_a_trained_model_and_its_packs_run_as_ours(cli, tmp_path, view):
    options = [f"--{key}={name}" for key, name in view.items()]
    assert cli("export", PACKS, "--format=ctranslate2", "--directions=qaa:qab", "--out", tmp_path, *options)[0] == 0
    assert_runs_as_ours(ModelFolder(str(PACKS)).view(**view), tmp_path / "qaa-qab", LINES)


def test_a_domains_tag_is_added_by_the_export_unless_it_has_two_tokens(cli, tmp_path):
    model = random_model(tmp_path / "model", domain_tags=[f"d{n}" for n in range(15)], groups=GROUP)
    assert_runs_as_ours(model.view("d13"), exported(model.view("d13"), tmp_path), LINES)
    options = "--format=ctranslate2", "--directions=qaa:qab", "--domain=d14", "--out", tmp_path / "out"
    status, _, error = cli("export", model.location, *options)
    assert (status, "model.domain_tags" in error) == (2, True)


def test_a_users_own_vocabulary_keeps_its_pieces_and_loses_its_sample_sentences(tmp_path):
    def field(number, content):
        return bytes([number << 3 | 2, len(content) & 127 | 128, len(content) >> 7]) + content

    file, text = io.BytesIO(), (FORMAT_2 / "text/train.en-qaa.qaa").read_text().splitlines()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text),
        model_writer=file,
        vocab_size=60,
        hard_vocab_limit=False,
        eos_id=-1,
        user_defined_symbols=["</s>"],
        num_threads=1,
        minloglevel=2,
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue()).encode(text[0], out_type=str)
    sample = field(1, text[0].encode()) + field(2, " ".join(pieces).encode())
    model = random_model(tmp_path / "model", Vocabulary(file.getvalue() + field(4, field(1, sample))))  # self_test_data
    assert_runs_as_ours(model, folder := exported(model, tmp_path), [*LINES, "<s>kaka</s> 日本 <unk>"])
    assert text[0].encode() not in (folder / "source.spm").read_bytes()


def test_the_sentencepiece_files_hold_no_word_list(tmp_path):
    folder = exported(model := ModelFolder(str(STORED)), tmp_path)
    for name, language in (("source.spm", "qaa"), ("target.spm", "qab")):
        words = "\n".join(list(model.vocabulary(language).word_ranks)[:3]).encode()
        assert words in model.vocabulary(language).model
        assert words not in (folder / name).read_bytes()


@pytest.fixture(scope="module")
def segmenters():
    ours = ModelFolder(str(STORED)).vocabulary("qaa")
    return ours, sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_file(ours))


@given(
    text=st.text(
        st.characters(exclude_categories=["Cs", "M"], exclude_characters="\0") | st.sampled_from("\xa0\t ệ한é")
    ),
    form=st.sampled_from(["NFC", "NFD"]),
)
def test_raw_text_is_normalized_by_the_sentencepiece_file(segmenters, text, form):
    ours, stock = segmenters
    text = "\ufeff" + unicodedata.normalize(form, text) + "\r\n"
    assert stock.encode(text) == ours.piece_ids([normalize(text)])[0]


@given(pieces=st.lists(st.sampled_from(["▁", "k", "a", "<0x0A>", "<0x20>", "<0xC2>", "<0xA0>"])))
def test_pieces_are_decoded_to_one_normalized_line(segmenters, pieces):
    ours, stock = segmenters
    assert stock.decode(pieces) == ours.decode([ours.spellings.index(piece) for piece in pieces])


def test_the_manuals_example(cli, tmp_path, monkeypatch, capsysbinary):
    command, program = manual_blocks("bash")[0], manual_blocks("python")[0]
    command, program = (re.sub(r"\bde\b", "qaa", text) for text in (command, program))
    monkeypatch.chdir(tmp_path)
    Path("general").symlink_to(STORED)
    assert cli(*shlex.split(command, comments=True)[1:])[0] == 0
    exec(program, {})
    model = LoadedModel(ModelFolder("general"), "cpu", "fp32", 2)
    (((best, *_),),) = model.search([model.vocabulary("en").encode("Two dogs run.")], "en", ["qaa"], Search())
    assert capsysbinary.readouterr().out.decode() == model.vocabulary("qaa").decode(best.tokens) + "\n"


def test_banned_tokens_never_appear_and_the_longest_input_fits(tmp_path):
    model = random_model(tmp_path / "model")
    translator = ctranslate2.Translator(str(exported(model, tmp_path)), intra_threads=1)
    vocabulary = model.vocabulary("qab")
    allowed = {piece for n, piece in enumerate(vocabulary.spellings) if n not in (END, *vocabulary.banned_ids)}
    ctranslate2.set_random_seed(0)
    drawn = translator.translate_batch([["k"]] * 20, beam_size=1, sampling_topk=0, sampling_temperature=100)
    assert len(allowed) / 2 < len(pieces := {piece for each in drawn for piece in each.hypotheses[0]})
    assert pieces <= allowed
    assert translator.translate_batch([["k"] * 1500], max_decoding_length=2)[0].hypotheses[0]


@pytest.mark.parametrize("settings", [{"tie_output": True}, {"rotary": True, "adapters": {"qaa": 4}}], ids=str)
def test_int8_is_smaller_and_equals_what_ctranslate2_makes_of_fp32(tmp_path, settings):
    model = random_model(tmp_path / "model", **settings)
    small, large = exported(model, tmp_path, "int8"), exported(model, tmp_path)
    assert (small / "model.bin").stat().st_size < 0.7 * (large / "model.bin").stat().st_size
    rows = load_pieces(large / "source.spm").encode(LINES, out_type=str)
    stored, converted = (
        np.concatenate([each.log_probs for each in translator.score_batch(rows, rows)])
        for translator in (ctranslate2.Translator(str(small)), ctranslate2.Translator(str(large), compute_type="int8"))
    )
    assert stored == pytest.approx(converted, abs=1e-4)


@pytest.mark.parametrize(
    ("bridge", "remedy"),
    [("{layers: 2}", "model.bridge.layers=1"), ("{layers: 1, queries: 8}", "model.bridge.queries=tokens")],
)
def test_plan_foretells_a_refusal_and_the_named_setting_lifts_it(cli, tmp_path, bridge, remedy):
    config = small_config_file(tmp_path, pairs=20)
    assert remedy in cli("plan", config, f"model.bridge={bridge}")[1]
    assert (
        json.loads(cli("plan", config, f"model.bridge={bridge}", remedy, "--json")[1])["ctranslate2_obstacle"] is None
    )
    model = random_model(tmp_path / "model", bridge=json.loads(re.sub(r"([a-z]+)", r'"\1"', bridge)))
    status, _, error = cli(
        "export", model.location, "--format=ctranslate2", "--directions=en:qaa", "--out", tmp_path / "o"
    )
    assert (status, remedy in error, (tmp_path / "o").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--directions"),
        (["--languages=en"], "two or more"),
        (["--directions=en:qaa", "--languages=en,qaa"], "either"),
        (["--directions=en:qaa,en:fr"], "no language 'fr'"),
        (["--directions=en-qaa"], "not a direction"),
        pytest.param(["--directions=en-speech:qab"], "no text of its own", marks=pytest.mark.needs_kind("speech")),
        pytest.param(
            ["--directions=en:qaa", "--decoder=causal"],
            "not trained to write qaa",
            marks=pytest.mark.needs_kind("causal"),
        ),
        (["--directions=en:qaa", "--format=onnx"], "need --format ctranslate2"),
        *(
            pytest.param(
                ["--directions=en:qab", f"--decoder={name}"], "left-to-right", marks=pytest.mark.needs_kind(name)
            )
            for name in ("ctc", "blocks", "reversed", "reranked", "simultaneous", "concatenation", "cache", "latent")
        ),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(cli, tmp_path, options, message):
    status, _, error = cli("export", PACKS, "--format=ctranslate2", "--out", tmp_path / "out", *options)
    assert (status, message in error, (tmp_path / "out").exists()) == (2, True, False)


def test_a_direction_that_translate_pivots_is_warned_of_and_no_folder_is_overwritten(cli, tmp_path, caplog):
    model = random_model(tmp_path / "model")
    route = Route(via="en", hub="en", direct_bleu=1, pivot_bleu=9, p_value=0.01, sentences=100)
    model.index.model_copy(update={"routes": {"qaa:qab": route}}).publish(model.location)
    command = "export", model.location, "--format=ctranslate2", "--languages=qaa,qab", "--out", tmp_path / "out"
    status, _, error = cli(*command)
    assert (status, re.findall(r"\S+ \(through en\)", error or caplog.text)) == (0, ["qaa:qab (through en)"])
    assert sorted(each.name for each in (tmp_path / "out").iterdir()) == ["qaa-qab", "qab-qaa"]
    assert cli(*command)[0] == 2
