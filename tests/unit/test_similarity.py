"""data.clean.min_similarity, with a real model that gives a word and its translation the same vector."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_tools.prepare import sentence_encoder, similarity
from data_tools.prepare.sentence_encoder import SentenceEncoder
from m2scale.config import Config
from m2scale.data.prepared import settings_digest
from m2scale.errors import UserError
from tests.support.corpora import prepare, stored_texts
from tests.support.hub import NAME, local_hub
from tests.support.jobs import m2scale
from tests.support.runs import write_config

pytestmark = pytest.mark.integration

WORDS, SWAPPED = 200, [3, 4, 41, 42]
CORPUS = {"files": {code: f"train.{code}" for code in ("en", "de", "fi")}}


def write_encoder(folder, languages):
    from transformers import BertConfig, BertModel, BertTokenizer

    words = [f"{code}{number}" for code in ("en", "de") for number in range(WORDS)]
    vocabulary = {word: n for n, word in enumerate([*words, "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])}
    model = BertModel(BertConfig(vocab_size=len(vocabulary), hidden_size=96, num_hidden_layers=0))
    with torch.no_grad():
        for table in (model.embeddings.position_embeddings, model.embeddings.token_type_embeddings):
            table.weight.zero_()
        vectors = model.embeddings.word_embeddings.weight.zero_()
        vectors[: 2 * WORDS] = torch.randn(WORDS, 96, generator=torch.Generator().manual_seed(1)).repeat(2, 1)
    model.save_pretrained(folder)
    BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    (folder / "README.md").write_text(f"---\nlanguage: {languages}\n---\n")
    return f"hf:{folder}"


def write_corpus(folder, count=60):
    """The encoder has no word of its `fi`."""
    folder.mkdir(exist_ok=True)
    draw = random.Random(1)
    rows = [draw.sample(range(WORDS), draw.randint(4, 8)) for _ in range(count)]
    for code, name in CORPUS["files"].items():
        lines = [" ".join(f"{code}{word}" for word in row) + "\n" for row in rows]
        for line in SWAPPED[::2] if code == "de" else ():
            lines[line - 1], lines[line] = lines[line], lines[line - 1]
        (folder / name).write_text("".join(lines))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoder"), "[multilingual, en, de, no]")


@pytest.fixture
def embedded(monkeypatch, tmp_path):
    """The number of texts in each call of the encoder."""
    write_corpus(tmp_path)
    calls, embed = [], SentenceEncoder.embed
    monkeypatch.setattr(similarity, "CHUNK_ROWS", 25)
    monkeypatch.setattr(SentenceEncoder, "embed", lambda self, texts: calls.append(len(texts)) or embed(self, texts))
    return calls


def filtered(folder, encoder, *overrides, corpus=CORPUS):
    settings = ["tasks.hub=en", "data.clean.min_similarity=0.7", f"data.clean.encoder={encoder}", *overrides]
    return prepare(folder, [corpus], *settings)


def test_swapped_pairs_are_dropped_and_an_unknown_language_keeps_its_own(encoder, embedded, tmp_path):
    manifest, report = filtered(tmp_path, encoder)
    dropped = map(json.loads, Path(report["dropped_file"]).read_text().splitlines())
    assert [(entry["line"], entry["reason"]) for entry in dropped] == [(line, "unrelated") for line in SWAPPED]
    english, german = (stored_texts(manifest, "de:en", code) for code in ("en", "de"))
    assert (len(english), english) == (56, [text.replace("de", "en") for text in german])
    assert report["directions"]["en:fi"]["rows"] == 60
    (warning,) = report["warnings"]
    assert "does not list fi" in warning
    assert SentenceEncoder.pinned(encoder, str(tmp_path), "cpu").knows("nob_Latn")


def test_a_corpus_is_not_lost_in_silence_to_a_model_that_lists_no_languages(embedded, tmp_path):
    encoder = write_encoder(tmp_path / "encoder", "multilingual")
    with pytest.raises(UserError, match=r"no rows for en-fi: .*60 unrelated"):
        filtered(tmp_path, encoder)
    (tmp_path / "train.fi").write_text((tmp_path / "train.fi").read_text().replace("fi", "de", 100))
    (warning,) = filtered(tmp_path, encoder)[1]["warnings"]
    assert "of 60 en-fi pairs" in warning


def test_only_unfinished_chunks_are_embedded_again(encoder, embedded, tmp_path):
    first, _ = filtered(tmp_path, encoder)
    assert embedded == [50, 50, 20]
    next(tmp_path.glob("run/data/done/score_similarity-*")).unlink()
    assert (filtered(tmp_path, encoder)[0], len(embedded)) == (first, 4)
    filtered(tmp_path, encoder, "data.clean={min_similarity: 0.5, max_ratio: 2}", "cluster.device=cpu")
    assert len(embedded) == 4


@pytest.mark.slow
def test_ray_data_drops_the_swapped_pairs_of_many_chunks(encoder, tmp_path):
    write_corpus(tmp_path, rows := 3 * similarity.CHUNK_ROWS + 1)
    clean = {"min_similarity": 0.7, "encoder": encoder}
    data = {"train": [{"files": {"en": "train.en", "de": "train.de"}}], "clean": clean, "hold_out": 0}
    file = write_config(tmp_path, {"run_dir": "run", "data": data, "vocab": {"size": 400}})
    with m2scale("prepare", file, "--json") as process:
        (corpus,) = json.loads(process.finish())["corpora"]
        assert "Starting Ray" in process.stderr
    assert (corpus["kept"], corpus["dropped"]) == (rows - len(SWAPPED), {"unrelated": len(SWAPPED)})


def test_a_run_keeps_the_commit_that_it_began_with(encoder, embedded, tmp_path, monkeypatch):
    with local_hub(tmp_path / "hub", monkeypatch) as hub:
        hub.push(Path(encoder.removeprefix("hf:")))
        first, _ = filtered(tmp_path, NAME)
        hub.push(Path(write_encoder(tmp_path / "newer", "[fr]").removeprefix("hf:")))
        hub.requests.clear()
        assert (filtered(tmp_path, NAME)[0], hub.requests, len(embedded)) == (first, [], 3)


def test_a_stored_pin_still_chooses_its_commit(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "packaging/pins", tmp_path / "pins")
    assert SentenceEncoder.pinned(NAME, str(tmp_path), "cpu").revision == "1" * 40


def test_a_text_is_embedded_alike_in_any_batch(encoder, tmp_path, monkeypatch):
    model, texts = (
        SentenceEncoder.pinned(encoder, str(tmp_path), "cpu"),
        ["en1", "", "de2 de3 " * 9000, "en4 en5", "en1"],
    )
    monkeypatch.setitem(sentence_encoder._BATCH_TOKENS, "cpu", 16)
    assert np.allclose(model.embed(texts), np.concatenate([model.embed([text]) for text in texts]), atol=1e-5)


@given(st.lists(st.integers(0, 30)), st.integers(1, 40))
def test_batches_hold_each_text_once_within_the_budget(lengths, budget):
    batches = list(sentence_encoder._batches(list(range(len(lengths))), lengths, budget))
    assert sorted(n for batch in batches for n in batch) == list(range(len(lengths)))
    assert all(len(batch) == 1 or len(batch) * max(lengths[n] for n in batch) <= budget for batch in batches)


def test_unused_settings_leave_the_hashes_of_prepared_data_as_they_were():
    config = Config.model_validate({"run_dir": "run", "data": {"train": [CORPUS]}, "vocab": {"size": 500}})
    assert settings_digest(config) == "f6584ed4330aafa13f034cd280d16ace"
    assert config.data.clean.model_dump_json().endswith('"copies":false,"wrong_language":false}')
