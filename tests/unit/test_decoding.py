"""Invariant 5, and the search against one that keeps no cache."""

import json
import logging
import shutil
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_tools.toy_languages import generate
from m2scale import Translator, UserError
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END
from m2scale.inference.loaded import LoadedModel
from m2scale.kernels import compiler, prepacked
from m2scale.search.beam import Search
from m2scale.text.pipeline import Translation, best_joined
from tests.support import reference

TEXT = generate(40, seed=99)
LINES = TEXT["qaa"]
HARD_LINES = [
    LINES[0],
    "",
    " \t",
    f"{LINES[1]}\u2028{LINES[2]}\r{LINES[3]}",
    "</s> <pad>",
    "🦉",
    f"{LINES[4]} " * 40,
    LINES[5],
]


@pytest.fixture(params=["compiled", "portable"])
def _each_backend(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(compiler, "library", lambda: None)
        monkeypatch.setattr(compiler, "inference_library", lambda: None)


def plain_beam_search(loaded, tokens, limit, beam):
    network, live, finished = reference.network_of(loaded.folder), [(0.0, [])], []
    while live and (len(finished) < beam or (beam > 1 and live[0][0] / (limit + 1) ** 0.6 > max(finished)[0])):
        length = len(live[0][1])
        logits = reference.logits(network, "qaa", "en", [tokens] * len(live), [prefix for _, prefix in live])[-1]
        logits[:, loaded.vocabulary("en").banned_ids] = -torch.inf
        options = [
            (score + log_prob, [*prefix, token])
            for (score, prefix), row in zip(live, logits.log_softmax(1).tolist(), strict=True)
            for token, log_prob in enumerate(row)
            if (length > 0 if token == END else length < limit)
        ]
        options.sort(reverse=True)
        finished += [(score / (length + 1) ** 0.6, path[:-1]) for score, path in options[:beam] if path[-1] == END]
        live = [option for option in options if option[1][-1] != END][:beam]
    return sorted(finished, reverse=True)[:beam]


@pytest.mark.usefixtures("_each_backend")
@pytest.mark.parametrize("beam", [1, 3])
def test_the_search_equals_a_plain_one(model, beam):
    loaded = LoadedModel(ModelFolder(model), "cpu", "fp32", 4)
    rows, limits = [loaded.vocabulary("qaa").encode(line) for line in LINES[:6]], np.array([30, 2, 30, 4, 1, 30])
    (memory,) = loaded.network("qaa").encode(["qaa"], [Sentences.of(rows)])
    for found, row, limit in zip(
        loaded.generator("en").generate(memory, limits, Search(beam)), rows, limits, strict=True
    ):
        scores, paths = zip(*plain_beam_search(loaded, row, limit, beam), strict=True)
        assert [hypothesis.tokens for hypothesis in found] == list(paths)
        assert [hypothesis.score for hypothesis in found] == pytest.approx(scores, abs=1e-4)


@pytest.mark.usefixtures("_each_backend")
@pytest.mark.parametrize("beam", [1, 4])
def test_a_translation_does_not_depend_on_its_batch(model, beam):
    translator, lines = Translator.load(model, "cpu"), LINES + HARD_LINES

    def best(lines):
        return [found[0] for found in translator.candidates(lines, "qaa", ["qab"], beam=beam, length_penalty=0)["qab"]]

    alone = [best([line])[0] for line in lines]
    assert len({found.text for found in alone}) > 10
    for together in (best(lines), best(lines[::-1])[::-1]):
        assert [found.text for found in together] == [found.text for found in alone]
        assert [found.score for found in together] == pytest.approx([found.score for found in alone], abs=1e-4)


@pytest.mark.parametrize(
    "precision", ["bf16", pytest.param("int8", marks=pytest.mark.skipif(not prepacked.has_int8(), reason="no AVX2"))]
)
def test_lower_precisions_mostly_agree(model, precision):
    exact, rough = (Translator.load(model, "cpu", name).translate(LINES, "qaa", "en") for name in ("fp32", precision))
    assert np.mean([a == b for a, b in zip(exact, rough, strict=True)]) >= 0.7


def test_one_line_in_gives_one_line_out(model, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("m2scale"), "propagate", True)
    translator = Translator.load(model)
    translations = translator.translate(HARD_LINES, "qaa", "en")
    assert [bool(text) for text in translations] == [True, False, False, True, True, True, True, True]
    assert translations[-1] == translator.translate([LINES[5]], "qaa", "en")[0]
    assert len(translations[6].split()) > 80
    assert "translated in" in caplog.text


def test_a_paragraph_is_translated_sentence_by_sentence(model):
    translator, sentences = Translator.load(model), [f"{line.capitalize()}." for line in TEXT["en"][:3]]
    assert translator.translate([" ".join(sentences)], "en", "qaa") == [
        " ".join(translator.translate(sentences, "en", "qaa"))
    ]


def test_via_is_two_translations(model):
    translate = Translator.load(model).translate
    assert translate(LINES, "qaa", "qab", via="en") == translate(translate(LINES, "qaa", "en"), "en", "qab")


def test_n_grams_can_be_kept_from_repeating(model):
    def repeats(**options):
        texts = Translator.load(model).translate(
            [" ".join([line.split()[0]] * 7) for line in LINES], "qaa", "en", **options
        )
        return sum(len(text.split()) - len(set(text.split())) for text in texts)

    assert repeats() > 0
    assert repeats(no_repeat=1) == 0


def test_only_the_languages_in_use_are_read_and_damage_is_named(model, tmp_path):
    moved = shutil.copytree(model, tmp_path / "moved")
    for file in moved.glob("*/*qab*"):
        file.write_bytes(file.read_bytes()[:-1] + b"x")
    assert Translator.load(moved).translate(LINES, "qaa", "en") == Translator.load(model).translate(LINES, "qaa", "en")
    with pytest.raises(UserError, match=r"qab.* is damaged"):
        Translator.load(moved).translate(LINES, "qaa", "qab")


def test_a_model_from_a_later_release_is_refused(model, tmp_path):
    index = shutil.copytree(model, tmp_path / "later") / "model.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        Translator.load(index.parent)


def test_the_command_gives_columns_and_n_best_lists(cli, model, tmp_path):
    (tmp_path / "in").write_bytes("\r\n".join(HARD_LINES).encode("utf-8-sig"))
    translate, arguments = (
        Translator.load(model).translate,
        ["translate", model, "--from", "qaa", "-i", tmp_path / "in"],
    )
    assert cli(*arguments, "--to", "en,qab", "-o", tmp_path / "out")[0] == 0
    columns = zip(translate(HARD_LINES, "qaa", "en"), translate(HARD_LINES, "qaa", "qab"), strict=True)
    assert (tmp_path / "out").read_text() == "".join(f"{en}\t{qab}\n" for en, qab in columns)
    lists = [json.loads(line)["en"] for line in cli(*arguments, "--to", "en", "--n-best", 3)[1].splitlines()]
    assert [found[0]["text"] for found in lists] == translate(HARD_LINES, "qaa", "en")
    assert lists[0][0]["score"] >= lists[0][1]["score"] >= lists[0][2]["score"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--to", "qac"], "no language 'qac'"),
        (["--to", "en", "--beam", 0], "beam"),
        (["--to", "en", "--precision", "fp8"], "not a precision"),
        (["--to", "en", "--device", "cuda:99"], "GPUs"),
        (["--to", "en", "--encoding", "klingon"], "not a text encoding"),
        (["--to", "en"], "line 2"),
    ],
)
def test_a_mistake_leaves_the_output_file_alone(cli, model, tmp_path, arguments, message):
    (tmp_path / "in").write_bytes(b"fine\nb\xf6se\n")
    (tmp_path / "out").write_text("earlier")
    status, _, err = cli("translate", model, "--from", "qaa", "-i", tmp_path / "in", "-o", tmp_path / "out", *arguments)
    assert (status, (tmp_path / "out").read_text()) == (2, "earlier")
    assert message in err


@pytest.mark.integration
def test_a_pipe_is_answered_line_by_line_without_the_training_stack(model):
    command = [sys.executable, "-X", "importtime", "-m", "m2scale", "translate", model, "--from", "qaa", "--to", "en"]
    with (
        open(f"{model}/../imports.log", "w+") as imports,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=imports, text=True) as process,
    ):
        for line, expected in zip(LINES[:3], Translator.load(model).translate(LINES[:3], "qaa", "en"), strict=True):
            print(line, file=process.stdin, flush=True)
            assert process.stdout.readline() == f"{expected}\n"
        process.stdin.close()
        assert process.wait() == 0
        imports.seek(0)
        loaded = {line.rpartition("|")[2].strip() for line in imports}
    assert "torch" in loaded
    assert not loaded & {"ray", "deepspeed", "mlflow"}


@given(st.lists(st.lists(st.integers(-9, 0), min_size=1, max_size=3), min_size=2, max_size=4), st.integers(1, 4))
def test_the_best_ways_to_join_sentences_are_the_best_of_all(scores, count):
    sentences = [[Translation(str(score), score) for score in sorted(own, reverse=True)] for own in scores]
    joined = best_joined(sentences, count)
    assert [each.score for each in joined] == sorted(map(sum, product(*scores)), reverse=True)[:count]
    assert all(sum(map(int, each.text.split())) == each.score for each in joined)
