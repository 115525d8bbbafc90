"""Languages and fast decoders added to tiny imports with random weights. Generated text plays each language."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient

from data_tools.synthetic.backtranslation import choose_directions
from data_tools.toy_languages import generate
from m2scale import Translator
from m2scale.artifacts.checkpoint import Checkpoints
from m2scale.artifacts.merge import merge_models
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_addition_config, load_extension_config, load_run_config
from m2scale.config.schema import Generation
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, START
from m2scale.data.word_list import words_in
from m2scale.errors import UserError
from m2scale.export.ct2.folder import export_directions
from m2scale.inference.generate import generate as generate_text
from m2scale.inference.generate import load_for_generation
from m2scale.inference.loaded import LoadedModel
from m2scale.languages.direction import Direction, directions_among
from m2scale.model.keys import key_of
from m2scale.model.new_pieces import with_new_pieces
from m2scale.serving.app import build_app
from m2scale.serving.service import Settings
from m2scale.training.resume import resume
from ray_jobs.runtime.children import write_child_config
from ray_jobs.workflows.addition_configs import addition_configs
from ray_jobs.workflows.distil import with_teacher_corpora
from tests.support.ct2 import assert_runs_as_ours
from tests.support.runs import Recorder, make_plan, run_to_end, saved_digests, train_plainly, write_config

pytestmark = pytest.mark.integration

_TOYS = generate(60, seed=2)
TEXTS = {"en": _TOYS["en"], "es": _TOYS["qaa"], "ca": _TOYS["qab"], "de": _TOYS["qab"], "fr": _TOYS["qaa"]}
ARGOS = Path(sys.prefix, "argos")


def config_file(folder, languages, **settings):
    folder.mkdir(exist_ok=True)
    for code, lines in TEXTS.items():
        (folder / code).write_text("\n".join(lines))
    data = {"train": [{"files": {"en": "en", code: code}} for code in languages]}
    train = {"steps": 12, "batch_tokens": 300, "learning_rate": 0.02, "warmup_steps": 1, "precision": "fp32"}
    common = {"run_dir": "run", "data": data, "train": train, "vocab": {"size": 330}, "cluster": {"device": "cpu"}}
    return write_config(folder, common | settings)


def additions(base, folder, languages, *overrides):
    """Each language's config, as its own job reads it."""
    config = load_addition_config(base, config_file(folder, languages, addition={"rank": 4}), overrides)
    children = addition_configs(config, ModelFolder(base)).values()
    return [load_run_config(write_child_config(child)) for child in children]


@pytest.fixture(scope="module")
def grown(imported, tmp_path_factory):
    @cache
    def make(family):
        base, folder = imported(family)[1], tmp_path_factory.mktemp("grown")
        children = additions(base, folder, ["es", "ca"] if family == "nllb" else ["es"])
        for child in children:
            train_plainly(child)
        merge_models([ModelFolder(each) for each in (base, *(c.run_dir for c in children))], f"{folder}/run/model", {})
        return f"{folder}/run"

    return make


def translate(model, source, target, **options):
    return Translator.load(model).candidates(TEXTS[source][:2], source, [target], beam=1, **options)[target]


def score(model, source, target, **options):
    return np.mean(Translator.load(model).score(TEXTS[source][:20], TEXTS[target][:20], source, target, **options))


def test_new_languages_learn_and_meet_every_other_and_change_nothing(imported, grown, tmp_path):
    base, model = imported("nllb")[1], grown("nllb")
    (control,) = additions(base, tmp_path, ["es"], "train.steps=1", "train.learning_rate=1e-9")
    train_plainly(control)
    for pair in (("en", "es"), ("es", "en")):
        assert score(model, *pair) > score(control.run_dir, *pair) + 0.3
    assert ModelFolder(base).index.modules.items() < ModelFolder(model).index.modules.items()
    assert translate(model, "de", "fr") == translate(base, "de", "fr")
    assert translate(model, "en", "es") == translate(f"{model}/languages/es", "en", "es")
    assert all(translate(model, *pair)[0] for pair in directions_among(["de", "es", "ca"]))


def _held_and_scored(worker):
    """What the worker holds of the frozen model, and a loss as training computes it."""
    resume(worker, Recorder())
    frozen = {each.data_ptr() for key in worker.plan.borrowed for each in worker.network.modules[key].parameters()}
    used = [each for kind in ("encoder", "decoder") for each in worker.network.module(kind, "es").parameters()]
    text = Sentences.of([worker.manifest.vocabulary("es").encode(line) for line in TEXTS["es"][:3]])
    with worker.network.evaluating():
        loss = worker.network.loss("es", text, worker.network.encode(["es"], [text])[0]).total.item()
    is_shared = all(each.requires_grad or each.data_ptr() in frozen for each in used)
    return is_shared, sorted(str(key) for engine in worker.engines for key in engine.keys), loss


def test_the_frozen_weights_are_held_once_and_training_computes_what_translation_does(grown):
    run = f"{grown('nllb')}/languages/es"
    (file,) = Path(run).glob("config.*")
    ((is_shared, optimized, loss),) = train_plainly(load_run_config(str(file)), body=_held_and_scored)
    checkpoint = Checkpoints(run).newest()
    assert is_shared
    assert optimized == sorted(checkpoint.modules) == ["decoder.es", "embedding.es", "encoder.es"]
    model = LoadedModel(ModelFolder(run), "cpu", "fp32", 2)
    rows = list(map(model.vocabulary("es").encode, TEXTS["es"][:3]))
    assert -np.concatenate(model.log_probs_with_end(rows, rows, "es", "es")).sum() == pytest.approx(loss, rel=1e-4)


def test_an_addition_resumes_exactly(imported, grown, tmp_path):
    for steps in (6, 12):
        (config,) = additions(imported("nllb")[1], tmp_path, ["es"], f"train.steps={steps}")
        train_plainly(config, body=run_to_end)
    assert saved_digests(config.run_dir) == saved_digests(f"{grown('nllb')}/languages/es")


def test_a_new_piece_starts_as_the_old_ones_that_spell_it(imported, grown):
    old, new = ModelFolder(imported("nllb")[1]).vocabulary("en"), ModelFolder(grown("nllb")).vocabulary("es")
    rows = with_new_pieces({"weight": torch.eye(len(old))}, old, new, start=7)["weight"]
    assert (rows[START, 7], rows[END, END]) == (1, 1)
    spelt = [token for token, piece in enumerate(new.spellings) if set(piece) <= set(old.spellings)]
    assert any(rows[token].count_nonzero() > 1 for token in spelt)
    for token in spelt:
        parts = [old.spellings[part] for part in rows[token].nonzero()[:, 0]]
        assert set("".join(parts)) == set(new.spellings[token])
        assert rows[token].sum() == pytest.approx(1)
    first, second = (rows[new.spellings.index(piece)] for piece in ("<0xE0>", "<0xE1>"))
    assert not first.equal(second)


def test_merge_keeps_only_added_languages_and_drops_their_word_lists(grown, cli, tmp_path):
    model = grown("nllb")
    assert words_in(ModelFolder(model).vocabulary("es").model)
    packs = [f"{model}/languages/{code}" for code in ("es", "ca")]
    assert cli("merge", *packs, "--languages", "es,ca", "--no-word-lists", "--out", tmp_path)[0] == 0
    assert not words_in(ModelFolder(str(tmp_path)).vocabulary("es").model)
    assert score(tmp_path, "es", "ca") == score(model, "es", "ca")


@pytest.mark.parametrize(
    ("family", "pairs"), [("nllb", "de:es es:ca"), ("mbart-25", "es:de de:es"), ("marian", "en:es")]
)
def test_ctranslate2_runs_an_added_language_as_we_do(grown, family, pairs, tmp_path, monkeypatch):
    model = ModelFolder(grown(family))
    export_directions(model, directions := list(map(Direction.parse, pairs.split())), "fp32", str(tmp_path))
    for source, target in directions:
        if family == "nllb":  # the export can write its own language code
            vocabulary, (_, code) = (
                model.vocabulary(target),
                model.model_config.imported.languages[target].before_target,
            )
            monkeypatch.setattr(vocabulary, "banned_ids", [token for token in vocabulary.banned_ids if token != code])
        assert_runs_as_ours(model, tmp_path / f"{source}-{target}", TEXTS[source][:2], (source, target))


def test_the_server_and_back_translation_take_a_grown_model(grown):
    model, lines = grown("nllb"), TEXTS["es"][:1]
    translator = Translator.load(model)
    with TestClient(build_app(translator, Settings(None, None, 10**6, 8))) as client:
        assert {each["code"]: each["targets"] for each in client.get("/languages").json()}["es"] == [
            "ca",
            "de",
            "en",
            "fr",
        ]
        reply = client.post("/translate", json={"q": lines[0], "source": "es", "target": "fr"})
    assert [reply.json()["translatedText"]] == translator.translate(lines, "es", "fr")
    assert choose_directions(ModelFolder(model), [], {"es"}, False) == [("ca", "es"), ("de", "es"), ("fr", "es")]
    made = generate_text(load_for_generation(model, "cpu", "fp32"), lines, lines, "es", ["de"], Generation())
    assert [each.text for each in made["de"]] == translator.translate(lines, "es", "de")


def test_a_one_way_model_gains_only_the_side_that_the_pairs_can_train(grown):
    model = ModelFolder(grown("marian"))
    assert [str(pair) for pair in directions_among(model.languages) if model.has_direction(pair)] == ["en:de", "en:es"]


@pytest.mark.needs_kind("domain")
def test_a_grown_model_takes_a_domain(grown, tmp_path):
    base = grown("nllb")
    config = load_extension_config(base, config_file(tmp_path, ["es"], model={"pack": {"name": "toy"}}))
    train_plainly(config)
    assert score(config.run_dir, "es", "en", domain="toy") > score(base, "es", "en") + 0.1
    assert score(config.run_dir, "es", "en") == score(base, "es", "en")


def student_config(base, folder, target, *overrides):
    pack = {"name": "fast", "kind": "student", "target": target}
    return load_extension_config(
        base, config_file(folder, [target], model={"pack": pack}, vocab={"size": 310}), overrides
    )


@pytest.mark.needs_kind("student")
@pytest.mark.parametrize(("family", "target"), [("mbart-50", "de"), ("nllb", "es"), ("ours", "qaa")])
def test_a_fast_decoder_has_its_own_vocabulary_and_exports(request, family, target, tmp_path, monkeypatch, cli):
    monkeypatch.setitem(TEXTS, "qaa", TEXTS["es"])
    given = request.getfixturevalue({"mbart-50": "imported", "nllb": "grown", "ours": "model"}[family])
    base = given if family == "ours" else given(family) if family == "nllb" else given(family)[1]
    config = student_config(
        base,
        tmp_path,
        target,
        f"data.valid=[{{files: {{en: en, {target}: {target}}}}}]",
        "data.clean.overlap=false",
        "train.validate_every=6",
        "train.bleu_sentences=1",
        "train.log_every=1",
    )
    losses = [event.metrics["loss"] for event in train_plainly(config)[0] if hasattr(event, "metrics")]
    assert losses[-1] < losses[0] - 0.3
    assert key_of("decoder", target, ModelFolder(base).model_config) not in make_plan(config).parameters
    model = ModelFolder(config.run_dir)
    fast = model.view(decoder="fast")
    assert fast.vocabulary(target).model != model.vocabulary(target).model == ModelFolder(base).vocabulary(target).model
    assert translate(config.run_dir, "en", target) == translate(base, "en", target)
    assert (
        "zebra"
        in translate(config.run_dir, "en", target, decoder="fast", glossary={TEXTS["en"][0].split()[1]: "zebra"})[0][
            0
        ].text
    )
    with pytest.raises(UserError, match=f"only translates from other languages into {target}"):
        translate(config.run_dir, target, "en", decoder="fast")
    export_directions(fast, [Direction("en", target)], "fp32", str(tmp_path / "ct2"))
    assert_runs_as_ours(fast, tmp_path / f"ct2/en-{target}", TEXTS["en"][:2], ("en", target))
    assert cli("merge", base, config.run_dir, "--out", tmp_path / "merged")[0] == 0
    assert translate(tmp_path / "merged", "en", target, decoder="fast") == translate(
        config.run_dir, "en", target, decoder="fast"
    )


@pytest.mark.needs_kind("student")
def test_a_fast_decoder_learns_the_models_translations_of_monolingual_text(imported, tmp_path):
    config = student_config(
        imported("nllb")[1], tmp_path, "de", "data.train=[{for: [en, fr], files: {'{lang}': '{lang}'}}]"
    )
    assert [corpus.languages for corpus in with_teacher_corpora(config).data.train] == [["en", "de"], ["fr", "de"]]
    with pytest.raises(UserError, match="no language 'es'"):
        student_config(imported("nllb")[1], tmp_path, "es")
    with pytest.raises(UserError, match="needs the language that it writes"):
        student_config(imported("nllb")[1], tmp_path, "de", "model.pack.target=null")


_RUN_ARGOS = """
import json, pathlib, sys
from argostranslate import package, sbd, translate
sbd.MiniSBDSentencizer.split_sentences = lambda _, text: text.split(" | ")  # its own model would be downloaded
for file in pathlib.Path(sys.argv[1]).glob("*.argosmodel"):
    package.install_from_path(file)
print(json.dumps([translate.translate(*each) for each in json.loads(sys.argv[2])]))
"""


@pytest.mark.skipif(not ARGOS.exists(), reason=".ci/run installs Argos Translate")
def test_argos_translate_installs_and_runs_the_packages(grown, model, cli, tmp_path):
    import ctranslate2

    from tests.support.ct2 import load_pieces

    requests, expected = [], []
    for folder, source, target in ((grown("nllb"), "en", "es"), (grown("nllb"), "es", "de"), (model, "en", "qaa")):
        for kind in ("argos", "ctranslate2"):
            out = tmp_path / kind / target
            assert cli("export", folder, "--format", kind, "--directions", f"{source}:{target}", "--out", out)[0] == 0
        (tmp_path / f"argos/{target}/{source}-{target}.argosmodel").rename(tmp_path / f"{target}.argosmodel")
        plain, lines = out / f"{source}-{target}", TEXTS[source][:2]
        prefix = json.loads((plain / "prompt.json").read_text())["target_prefix"]
        pieces = load_pieces(plain / "source.spm").encode(lines, out_type=str)
        found = ctranslate2.Translator(str(plain)).translate_batch(pieces, [prefix] * 2, beam_size=1)
        expected.append(load_pieces(plain / "target.spm").decode(found[0].hypotheses[0] + found[1].hypotheses[0]))
        requests.append([" | ".join(lines), source, target])
    homes = dict.fromkeys(("HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"), str(tmp_path))
    environment = (
        os.environ | homes | {"PYTHONPATH": str(ARGOS), "ARGOS_BEAM_SIZE": "1", "ARGOS_COMPUTE_TYPE": "float32"}
    )
    command = [sys.executable, "-c", _RUN_ARGOS, tmp_path, json.dumps(requests)]
    assert all(expected)
    assert json.loads(subprocess.check_output(command, env=environment)) == expected


def test_argos_is_refused_a_model_that_needs_a_code_after_the_source(imported, cli, tmp_path):
    status, _, error = cli("export", imported("mbart-25")[1], "--format=argos", "--directions=en:de", "--out", tmp_path)
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert "cannot add this model's language codes" in error
