"""Imports tiny models of transformers' own classes. Their weights are random, norms and biases included."""

import json

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient

from data_tools.toy_languages import generate
from m2scale import Translator
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.pretrained import Pretrained
from m2scale.artifacts.run_config import load_extension_config, load_run_config
from m2scale.cli import main
from m2scale.config.schema import Generation
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import SPECIAL_TOKENS
from m2scale.errors import RunError, UserError
from m2scale.export.ct2.folder import export_directions
from m2scale.importing import weights
from m2scale.importing.folder import import_model
from m2scale.importing.pieces import Segmenters
from m2scale.inference.generate import generate as generate_text
from m2scale.inference.generate import load_for_generation
from m2scale.inference.loaded import LoadedModel
from m2scale.languages.direction import Direction
from m2scale.model.keys import key_of
from m2scale.search.beam import Search
from m2scale.serving.app import build_app
from m2scale.serving.service import Settings
from tests.support.ct2 import assert_runs_as_ours, manual_blocks
from tests.support.runs import make_plan, train_plainly, write_config
from tests.support.teachers import _pieces

FAMILIES = ["m2m-100", "nllb", "mbart-50", "mbart-25", "marian", "marian, many targets"]
LINES = generate(12, seed=1)["en"]
PAIR = Direction("en", "de")


def their_ids(vocabulary, tokenizer):
    """By spelling, and so independently of the importer's own table."""
    ids = tokenizer.get_vocab()
    return np.array(
        [-1, -1, tokenizer.eos_token_id, -1, *(ids.get(p, -1) for p in vocabulary.spellings[SPECIAL_TOKENS:])]
    )


@pytest.mark.parametrize("family", FAMILIES)
@torch.inference_mode()
def test_logits_and_greedy_output_equal_those_of_transformers(imported, family):
    name, folder = imported(family)
    original, ours = Pretrained(name), LoadedModel(ModelFolder(folder), "cpu", "fp32", 2)
    network, tokenizer, prompt = original.load_weights(torch.float32), original.tokenizer, original.prompt(PAIR)
    if prompt.codes:
        tokenizer.src_lang = prompt.codes[0]
    start = {"decoder_start_token_id" if family == "mbart-25" else "forced_bos_token_id": prompt.token}
    skipped = 2 if prompt.token and family != "mbart-25" else 1
    vocabulary = ours.vocabulary("de")
    ids = their_ids(vocabulary, tokenizer)
    allowed = np.delete(ids, vocabulary.banned_ids)
    rows = list(map(ours.vocabulary("en").encode, LINES))
    outputs = [best.tokens for (best,) in ours.search(rows, "en", ["de"], Search(beam=1))[0]]
    model = ours.network("en", "de")
    loss = model.loss("de", Sentences.of(outputs), model.encode(["en"], [Sentences.of(rows)])[0])
    logits = model.target_embeddings("de").logits(loss.states.real_states()).split([len(o) + 1 for o in outputs])
    for line, output, own in zip(LINES, outputs, logits, strict=True):
        source = tokenizer([prompt.prefix + line], return_tensors="pt")
        found = network.generate(
            **source,
            **start,
            max_new_tokens=skipped + 15,
            min_new_tokens=skipped,
            forced_eos_token_id=None,
            prefix_allowed_tokens_fn=lambda _, done: allowed.tolist() if len(done) >= skipped else [prompt.token],
        )[0].tolist()
        assert found[skipped:][:15] == [*ids[output], tokenizer.eos_token_id][:15]
        fed = torch.tensor([[*found[:skipped], *ids[output[:60]]]])
        theirs = network(**source, decoder_input_ids=fed).logits[0, skipped - 1 :]
        torch.testing.assert_close(own[:61, ids >= 0], theirs[:, ids[ids >= 0]], atol=1e-4, rtol=0)
    labels = torch.from_numpy(Sentences.of(outputs).followed_by(2).tokens)
    expected = torch.nn.functional.cross_entropy(torch.cat(logits), labels, reduction="none")
    torch.testing.assert_close(loss.token_losses[: len(labels)], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["nllb", "marian"])
def test_a_beam_scores_its_output_as_teacher_forcing_does(imported, family):
    ours = LoadedModel(ModelFolder(imported(family)[1]), "cpu", "fp32", 2)
    rows = list(map(ours.vocabulary("en").encode, LINES[:4]))
    best = [found[0] for found in ours.search(rows, "en", ["de"], Search(beam=3, length_penalty=0))[0]]
    network, target = ours.network("en", "de"), Sentences.of([each.tokens for each in best])
    states = network.loss("de", target, network.encode(["en"], [Sentences.of(rows)])[0]).states
    log_probs = ours.generator("de").embeddings.logits(states.real_states()).log_softmax(1)
    labels = target.followed_by(2).tokens
    totals = states.layout.sums(log_probs[np.arange(len(labels)), labels])
    assert totals.tolist() == pytest.approx([each.score for each in best], abs=1e-3)


def test_the_command_imports_every_language_and_the_card_keeps_the_source(imported, tmp_path, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["import", imported("nllb")[0], "--out", str(tmp_path)])
    assert "agrees with transformers" in capsys.readouterr().out
    folder, card = ModelFolder(str(tmp_path)), (tmp_path / "README.md").read_text()
    assert len(folder.languages) == 202
    assert {"de", "zh", "zho_Hant"} <= set(folder.languages)
    assert len(list((tmp_path / "vocab").iterdir())) == 1
    assert "licence: cc-by-nc-4.0" in card
    assert "source: hf:original" in card
    assert folder.model_config.imported.revision in card
    trimmed, whole = (Translator.load(model) for model in (imported("nllb")[1], str(tmp_path)))
    lines = [f"{LINES[0]} https://example.com/a"]
    assert whole.translate(lines, "en", "fr", beam=1) == trimmed.translate(lines, "en", "fr", beam=1)
    assert "https://example.com/a" in whole.translate(lines, "en", "fr")[0]
    with TestClient(build_app(whole, Settings(None, None, 10**6, 8))) as client:
        reply = client.post("/translate", json={"q": "Wo ist der nächste Bahnhof?", "source": "auto", "target": "fr"})
    assert reply.json()["detectedLanguage"]["language"] == "de"
    generator = whole.router.model.generator
    assert generator("fr").embeddings.logits is generator("de").embeddings.logits


@pytest.mark.parametrize("family", ["m2m-100", "nllb", "mbart-50", "marian"])
def test_trimming_by_text_keeps_its_segmentation(imported, family, tmp_path):
    name, whole = imported(family)
    (tmp_path / "text").write_text(LINES[0])
    import_model(name, str(tmp_path / "model"), ["en", "de"], [str(tmp_path / "text")])
    small, large = (ModelFolder(model).vocabulary("en") for model in (str(tmp_path / "model"), whole))
    assert len(small) < len(large)
    assert [small.spellings[t] for t in small.encode(LINES[0])] == [large.spellings[t] for t in large.encode(LINES[0])]
    assert [small.decode(small.encode(line)) for line in LINES] == [large.decode(large.encode(line)) for line in LINES]


def test_trimming_by_script(imported):
    segmenters = Segmenters(Pretrained(imported("m2m-100")[0]))
    segmenters.text_pieces = ["▁the", "▁дом", "д", "12", "▁日本", "コーヒー", "▁한국", "ía", "नमस्ते"]
    assert segmenters.in_scripts_of(["en", "es"]) == {"▁the", "д", "12", "ía"}
    assert segmenters.in_scripts_of(["ru", "ja"]) == {"▁the", "▁дом", "д", "12", "▁日本", "コーヒー", "ía"}


def test_marian_segments_each_side_with_its_own_model(imported, tmp_path):
    original = Pretrained(imported("marian")[0])
    original.load_weights(torch.float32).save_pretrained(tmp_path / "original")
    original.tokenizer.save_pretrained(tmp_path / "original")
    _pieces(tmp_path / "original/target.spm", "bpe")
    import_model(f"hf:{tmp_path}/original", str(tmp_path / "model"))
    folder, tokenizer = ModelFolder(str(tmp_path / "model")), Pretrained(f"hf:{tmp_path}/original").tokenizer
    source, target = folder.vocabulary("en"), folder.vocabulary("de")
    assert source.spellings == target.spellings
    assert list(map(source.encode, LINES)) != list(map(target.encode, LINES))
    words = [w for w in " ".join(LINES).split() if tokenizer.unk_token_id not in tokenizer(text_target=w).input_ids]
    assert words
    for word in words:
        assert their_ids(target, tokenizer)[target.encode(word)].tolist() == tokenizer(text_target=word).input_ids[:-1]
    assert [target.decode(source.encode(line)) for line in LINES] == [source.decode(source.encode(s)) for s in LINES]


@pytest.mark.parametrize("family", FAMILIES)
def test_ctranslate2_runs_an_import_as_we_do(imported, family, tmp_path, monkeypatch, capsys):
    export_directions(model := ModelFolder(imported(family)[1]), [PAIR], "fp32", str(tmp_path / "ct2"))
    vocabulary, folder = model.vocabulary("de"), tmp_path / "ct2/en-de"
    prefix = json.loads((folder / "prompt.json").read_text())["target_prefix"]
    assert bool(prefix) == (family in ("m2m-100", "nllb", "mbart-50"))
    banned = [token for token in vocabulary.banned_ids if vocabulary.spellings[token] not in prefix]
    monkeypatch.setattr(vocabulary, "banned_ids", banned)
    assert_runs_as_ours(model, folder, [*LINES[:4], "two 日本 dogs"], PAIR)
    embedding = model.weights(key_of("embedding", "en", model.model_config))["weight"]
    assert (folder / "model.bin").read_bytes().count(embedding.numpy().tobytes()) == 1

    monkeypatch.chdir(tmp_path)
    capsys.readouterr()
    program = "".join(manual_blocks("python")).replace("batch(pieces,", "batch(pieces, max_decoding_length=20,")
    exec(program, {})
    translation = capsys.readouterr().out.splitlines()[1]
    assert translation
    assert not any(code in translation for code in prefix)


def test_marian_keeps_a_stored_table_of_positions(imported, tmp_path):
    original = Pretrained(imported("marian")[0])
    state = original.load_weights(torch.float32).state_dict()
    assert ModelFolder(imported("marian")[1]).model_config.imported.positions == "sinusoidal"
    state["model.decoder.embed_positions.weight"] *= 0.5
    original.config.save_pretrained(tmp_path)
    original.tokenizer.save_pretrained(tmp_path)
    torch.save(state, tmp_path / "pytorch_model.bin")
    index, comparison = import_model(f"hf:{tmp_path}", str(tmp_path / "model"))
    assert index.shape.imported.positions == "learned"
    assert comparison.largest_difference < 1e-4


def test_a_one_way_model_refuses_the_other_way(imported):
    folder = imported("marian")[1]
    assert ModelFolder(folder).has_direction(PAIR)
    assert not ModelFolder(folder).has_direction(PAIR.reverse)
    with pytest.raises(UserError, match="only into de"):
        export_directions(ModelFolder(folder), [PAIR.reverse], "fp32", f"{folder}-ct2")
    translator = Translator.load(folder)
    with pytest.raises(UserError, match="only from en"):
        translator.translate(["Hallo"], "de", "en")
    with pytest.raises(UserError, match="only into de"):
        translator.score(["Hallo"], ["Hello"], "de", "en")
    with TestClient(build_app(translator, Settings(None, None, 10**6, 8))) as client:
        assert {each["code"]: each["targets"] for each in client.get("/languages").json()} == {"de": [], "en": ["de"]}
        assert client.post("/translate", json={"q": "Hallo", "source": "de", "target": "en"}).status_code == 400
        assert client.post("/translate", json={"q": LINES[0], "source": "en", "target": "de"}).status_code == 200


def test_evaluate_scores_only_the_direction_of_a_one_way_model(imported, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for code in PAIR:
        (tmp_path / code).write_text("\n".join(LINES[:2]))
    _, out, error = cli("evaluate", imported("marian")[1], "en=en", "de=de", "--beam=1", "--no-ter", "--json")
    assert list(json.loads(out)["directions"]) == ["en:de"], error


def test_sampling_from_the_likeliest_token_equals_greedy_search(imported):
    model, lines = load_for_generation(imported("m2m-100")[1], "cpu", "fp32"), LINES[:3]
    greedy, sampled = (
        generate_text(model, lines, lines, "en", ["de", "fr"], Generation(method=method, top_k=1))
        for method in ("greedy", "top-k")
    )
    assert [each.text for each in greedy["de"] + greedy["fr"]] == [each.text for each in sampled["de"] + sampled["fr"]]
    assert greedy["de"] != greedy["fr"]


def test_an_import_that_differs_fails_and_leaves_nothing(imported, tmp_path, monkeypatch):
    name = imported("mbart-50")[0]
    monkeypatch.setitem(weights._ACTIVATIONS, "gelu", "relu")
    with pytest.raises(RunError, match="logits differ"):
        import_model(name, str(tmp_path), ["en", "de"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("family", "languages", "message"),
    [
        ("m2m-100", ["en", "tlh"], "no language 'tlh'"),
        ("m2m-100", ["en"], "at least two"),
        ("m2m-100", ["en", "d e"], "not a language code"),
        ("marian", ["en", "fr"], "does not translate en:fr"),
        ("marian, many targets", [], "then one target"),
        ("marian, many targets", ["en", "de", "nl"], "has one target"),
    ],
)
def test_languages_that_do_not_fit_are_refused(imported, tmp_path, family, languages, message):
    with pytest.raises(UserError, match=message):
        import_model(imported(family)[0], str(tmp_path), languages)


def test_another_architecture_is_refused_by_name(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "t5"}))
    with pytest.raises(UserError, match=r"is a t5 model. These can be used: Marian, M2M-100 and NLLB, mBART.$"):
        import_model(f"hf:{tmp_path}", str(tmp_path / "out"))


def test_merge_cuts_an_import_down_and_refuses_to_join_two(imported, tmp_path, capsys):
    folder = imported("nllb")[1]
    with pytest.raises(SystemExit, match="0"):
        main(["merge", folder, "--languages", "de,fr", "--out", str(tmp_path / "cut")])
    cut, whole = (Translator.load(model).translate(LINES[:2], "de", "fr") for model in (str(tmp_path / "cut"), folder))
    assert cut == whole
    assert "cc-by-nc-4.0" in (tmp_path / "cut/README.md").read_text()
    with pytest.raises(SystemExit, match="2"):
        main(["merge", folder, imported("m2m-100")[1], "--out", str(tmp_path / "both")])
    assert "do not come from one import" in capsys.readouterr().err


def training_config(folder, base, **settings):
    texts = generate(40, seed=2)
    for split, rows in (("train", slice(30)), ("valid", slice(30, 34))):
        (folder / f"{split}.tsv").write_text(
            "".join(f"{a}\t{b}\n" for a, b in zip(texts["en"][rows], texts["qaa"][rows], strict=True))
        )
    data = {split: [{"file": f"{split}.tsv", "languages": ["en", "de"]}] for split in ("train", "valid")}
    train = {"steps": 8, "batch_tokens": 200, "learning_rate": 0.01, "warmup_steps": 1, "precision": "fp32"}
    settings = {"run_dir": "run", "data": data, "train": train | {"init_from": base, "bleu_sentences": 1}} | settings
    return write_config(folder, settings | {"cluster": {"device": "cpu"}, "tracking": {"uri": "sqlite:///mlflow.db"}})


def training_score(model, **options):
    texts = generate(40, seed=2)
    return np.mean(Translator.load(model).score(texts["en"][:30], texts["qaa"][:30], "en", "de", **options))


@pytest.mark.integration
def test_fine_tuning_on_two_workers(imported, tmp_path):
    base = imported("marian")[1]
    config = load_run_config(training_config(tmp_path, base), ["cluster.workers=2", "train.batches_per_step=2"])
    train_plainly(config, workers=2)
    assert (config.method, config.train.optimizer) == ("imported", "adamw")
    assert training_score(config.run_dir) > training_score(base) + 1
    before, after = ModelFolder(base), ModelFolder(config.run_dir)
    assert after.model_config.imported == before.model_config.imported
    assert after.coverage.directions == [PAIR]


@pytest.mark.integration
@pytest.mark.needs_kind("domain")
def test_a_domain_pack_learns_and_leaves_the_model_alone(imported, tmp_path):
    base = imported("mbart-50")[1]
    config = load_extension_config(base, training_config(tmp_path, base, model={"pack": {"name": "toy"}}))
    train_plainly(config)
    assert training_score(config.run_dir, domain="toy") > training_score(base) + 0.5
    assert training_score(config.run_dir) == training_score(base)
    assert Translator.load(config.run_dir).translate(LINES[:1], "en", "de", domain="toy")[0]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        pytest.param("model.pack={name: fast, kind: ctc}", "only packs of kind", marks=pytest.mark.needs_kind("ctc")),
        pytest.param("model.pack={name: law, pieces: 10}", "cannot add pieces", marks=pytest.mark.needs_kind("domain")),
        ("tasks.stand_ins=0.1", "tasks.stand_ins cannot be used"),
        ("data.train.0.languages=[en, es]", "has no language 'es'"),
        ("tasks.directions=['de:en']", "does not translate de:en"),
    ],
)
def test_training_that_an_imported_model_cannot_do_is_refused(imported, tmp_path, override, message):
    file = training_config(tmp_path, imported("marian")[1])
    with pytest.raises(UserError, match=message):
        make_plan(load_run_config(file, ["data.valid=[]", override]))


def test_the_onnx_export_is_refused(imported, tmp_path, cli):
    status, _, error = cli("export", imported("marian")[1], "--out", tmp_path)
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert "imported model cannot be exported" in error
