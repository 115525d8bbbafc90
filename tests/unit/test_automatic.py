"""The settings that a config leaves out: how they are chosen, and who keeps them."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_tools.corpora.estimates import CorpusSize, estimate_settings
from data_tools.corpora.listing import coverage_of, list_sources
from data_tools.prepare.pipeline import Preparation
from data_tools.toy_languages import generate, write_corpora
from m2scale.artifacts.checkpoint import Checkpoint, Checkpoints, Progress, settings_of
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_run_config
from m2scale.config import Config
from m2scale.config.automatic import KEYS, chosen_settings, left_out_keys, nest, with_pending
from m2scale.config.presets import with_defaults
from m2scale.data.aligned import AlignedRows
from m2scale.data.prepared import Manifest, row_index, token_column
from m2scale.languages.direction import Direction
from m2scale.parallel.plan import Plan
from ray_jobs.runtime.children import write_child_config
from ray_jobs.workflows.addition_configs import addition_configs
from tests.support.runs import make_plan, write_config
from tests.support.stored import FORMAT_2
from tests.support.trees import write_files


def chosen_for(pairs, settings=None, has_gpu=False, length=25):
    """The config of a new run with one corpus of each of these sizes, and its coverage."""
    corpora = [{"files": {"en": "en", f"x{n}": "x"}} for n in range(len(pairs))]
    tree = with_defaults(nest(settings or {}), {"run_dir": "run", "data": {"train": corpora}})
    config = Config.model_validate(tree)
    config, listed = with_pending(config, left_out_keys(tree, config)), list_sources(config, "train", must_exist=False)
    sizes = [CorpusSize(each.source.languages, n, n * length) for each, n in zip(listed, pairs, strict=True)]
    coverage = coverage_of(config, listed)
    return estimate_settings(config, coverage, list(zip(listed, sizes, strict=True)), has_gpu), coverage


def bare_config(folder, files, **settings):
    write_files(folder, {name: "\n".join(lines) for name, lines in files.items()})
    stems = sorted({name.rpartition(".")[0] for name in files})
    corpora = [{"files": {n.rpartition(".")[2]: n for n in files if n.startswith(f"{stem}.")}} for stem in stems]
    return write_config(folder, with_defaults(settings, {"run_dir": "run", "data": {"train": corpora}}))


def sentences(manifest, shards, language):
    found = []
    for shard in shards:
        offsets, tokens = token_column(manifest.store, shard.columns[language])
        found += [tokens[offsets[row] : offsets[row + 1]].tobytes() for row in row_index(manifest.store, shard.index)]
    return found


@given(
    pairs=st.lists(st.integers(0, 10**9), min_size=1, max_size=3),
    workers=st.integers(1, 64),
    has_gpu=st.booleans(),
    method=st.sampled_from(["flexible", "fixed"]),
)
def test_any_sizes_give_valid_settings_that_fill_the_workers(pairs, workers, has_gpu, method):
    config, coverage = chosen_for(pairs, {"cluster.workers": workers, "method": method}, has_gpu)
    assert Config.model_validate(config.model_dump()).flat() == config.flat()
    assert config.train.warmup_steps <= config.train.steps / 3
    assert len(Plan(config, coverage).schedule.slots) >= 2 * workers
    assert bool(config.model.bridge.fixed_length) == (method == "fixed")


def test_fifty_million_pairs_on_eight_gpus_get_a_big_model_and_large_updates():
    config, _ = chosen_for([50_000_000], {"cluster.workers": 8}, has_gpu=True)
    train = config.train
    assert (config.model.width, config.vocab.size, train.learning_rate) == (1024, 32_000, 0.0005)
    assert (train.batch_tokens, train.batches_per_step, train.warmup_steps) == (8192, 16, 2000)
    assert 100_000 <= train.steps <= 150_000
    alone, _ = chosen_for([50_000_000], has_gpu=True)
    assert alone.train == train  # more workers make it faster, and not different
    assert chosen_for([50_000_000])[0].model.width == 128
    assert chosen_for([50_000_000] * 30, {"cluster.workers": 8}, has_gpu=True)[0].model.width == 512


def test_a_short_run_gets_the_thin_model_on_a_cpu_alone():
    layers = [
        chosen_for([200_000], {"train.steps": 2000}, has_gpu)[0].model.encoder_layers for has_gpu in (False, True)
    ]
    assert layers == [1, 2]


def test_a_run_too_short_for_its_largest_corpus_repeats_the_smallest_less():
    rows, steps = [1_000_000, 50_000, 1000], 1500
    config, _ = chosen_for(rows, {"train.steps": steps})
    weights = [count ** (1 / config.tasks.temperature) for count in rows]
    with_equal_shares = steps * config.train.batch_tokens / (25 * rows[-1])
    assert 30 < with_equal_shares < 40
    assert 4 < with_equal_shares * len(rows) * weights[-1] / sum(weights) <= 12


def test_what_a_config_states_is_kept_and_the_published_method_has_nothing_chosen():
    stated = {"model.decoder_layers": 3, "train.warmup_steps": 7, "tasks.temperature": None, "train.batch_tokens": 99}
    config, _ = chosen_for([30_000, 300], stated)
    assert {key: config.flat()[key] for key in stated} == stated
    assert (config.model.width, config.train.schedule, config.train.batches_per_step) == (128, "inverse_sqrt", None)
    base, _ = chosen_for([30_000], {"model.preset": "base"})
    assert (base.model, base.train.learning_rate) == (Config(run_dir="x", data=base.data).model, 0.002)
    published, _ = chosen_for([30_000, 300], {"method": "published"})
    assert (chosen_settings(published), published.train.steps, published.model.width) == ({}, 50_000, 256)


def test_a_corpuss_weight_is_not_undone():
    corpora = [{"files": {"en": "en", "x0": "x"}, "weight": 0.01}, {"files": {"en": "en", "x1": "x"}}]
    weighted, plain = (chosen_for([50_000] * 2, settings)[0] for settings in ({"data.train": corpora}, {}))
    assert chosen_settings(weighted) == chosen_settings(plain)


def test_corpora_that_differ_a_hundredfold_need_no_settings(cli, tmp_path):
    text = generate(22_220, seed=3)
    files = {f"a.{code}": text[code][220:] for code in ("en", "qaa")}
    file = bare_config(tmp_path, files | {f"b.{code}": text[code][:220] for code in ("en", "qab")})
    estimated = json.loads(cli("plan", file, "--json")[1])["chosen"]
    report = json.loads(cli("prepare", file, "--json")[1])
    plan = json.loads(cli("plan", file, "--json")[1])
    assert (plan["prepared"], plan["warnings"]) == (True, [])
    assert all(1 <= plan["tasks"][name]["epochs"] <= 60 for name in ("en:qaa", "qaa:en", "en:qab", "qab:en"))
    assert [corpus["dropped"]["held_out"] for corpus in report["corpora"]] == [500, 11]
    assert plan["chosen"]["train.patience"] * plan["chosen"]["train.checkpoint_every"] < plan["steps"]
    assert estimated["train.steps"] == pytest.approx(plan["steps"], rel=0.5)
    assert plan["chosen"] == chosen_settings(make_plan(load_run_config(file)).config)


@pytest.mark.parametrize("overlap", [True, False])
def test_held_out_sentences_reach_no_task_and_serve_zero_shot_directions(tmp_path, overlap):
    text = generate(400, seed=3)
    files = {f"a.{code}": text[code] for code in ("en", "qaa", "qab")} | {"mono.qaa": text["qaa"]}
    file = bare_config(tmp_path, files, data={"clean": {"overlap": overlap}})
    manifest = make_plan(load_run_config(file)).manifest
    for language, view in (("en", "en:qaa"), ("qaa", "en:qaa"), ("qab", "en:qab")):
        held_out = sentences(manifest, manifest.valid[view], language)
        shards = [shard for shards in manifest.train.values() for shard in shards if language in shard.tokens]
        assert 19 <= len(held_out) <= 21
        assert not set(held_out) & set(sentences(manifest, shards, language))
    assert sum(shard.rows for shard in manifest.train["en:qab"]) > 370
    assert len(AlignedRows(manifest, Direction("qaa", "qab")).first(100, "qaa")) >= 19


def test_the_held_out_rows_do_not_depend_on_the_order_or_the_seed(tmp_path):
    def held_out(order, seed):
        text = generate(300, seed=3)
        file = bare_config(
            tmp_path / str(seed), {f"a.{code}": text[code][::order] for code in ("en", "qaa")}, seed=seed
        )
        manifest = make_plan(load_run_config(file)).manifest
        return sorted(sentences(manifest, manifest.valid["en:qaa"], "en"))

    assert held_out(1, seed=1) == held_out(-1, seed=2)


def test_nothing_is_held_out_on_request_or_where_it_would_cost_too_much(cli, tmp_path):
    text = generate(300, seed=3)
    file = bare_config(
        tmp_path, {"a.en": text["en"], "a.qaa": text["qaa"][:3] * 100}, data={"clean": {"max_ratio": None}}
    )
    status, _, err = cli("prepare", file)
    assert (status, "No rows are held out" in err, Manifest.load(f"{tmp_path}/run").valid) == (0, True, {})
    file = bare_config(tmp_path, {"a.en": text["en"], "a.qaa": text["qaa"]})
    for request in ("data.hold_out=0", "data.valid=[]"):
        plan = make_plan(load_run_config(file, [request]))
        assert (plan.manifest.valid, plan.config.train.patience) == ({}, None)


def test_a_resumed_run_keeps_its_own_settings_on_other_workers_and_for_more_steps(tmp_path):
    text = generate(300, seed=3)
    file = bare_config(tmp_path, {f"a.{code}": text[code] for code in ("en", "qaa")})
    first = make_plan(load_run_config(file, ["cluster.workers=4"]))
    stored = {"settings": settings_of(first.config), "data": first.manifest.fingerprints()}
    Checkpoints(first.config.run_dir).publish(Checkpoint(progress=Progress(), modules={}, optimizers={}, **stored), 1)
    resumed = make_plan(load_run_config(file, ["train.steps=9000"])).config
    assert first.config.train.batches_per_step == 8
    assert {key for key, value in first.config.flat().items() if resumed.flat()[key] != value} == {
        "cluster.workers",
        "train.steps",
    }
    assert chosen_settings(resumed) == {}


def test_a_run_of_an_earlier_release_keeps_the_defaults_that_it_began_with(tmp_path):
    shutil.copytree(FORMAT_2 / "run/checkpoints", tmp_path / "run/checkpoints")
    stored = Checkpoints(f"{tmp_path}/run").newest().settings
    config = load_run_config(bare_config(tmp_path, {"a.en": ["a"], "a.qaa": ["b"]}))
    assert {key: config.flat()[key] for key in KEYS} == {key: stored.get(key, 0) for key in KEYS}
    assert not config.automatic.pending


def test_a_stored_manifest_gives_its_chosen_vocabulary_size(tmp_path):
    coverage = {"hubs": ["en"], "directions": [], "denoised": []}
    stored = {"format": 1, "settings": "", "coverage": coverage, "vocabularies": {}, "train": {}, "valid": {}}
    write_files(tmp_path, {"data/manifest.json": json.dumps(stored | {"chosen_vocab_size": 3000})})
    assert Manifest.load(str(tmp_path)).chosen_vocab_size == 3000


def test_each_added_language_chooses_for_itself_and_keeps_the_models_shape(model, tmp_path):
    corpora = write_corpora(tmp_path, ["qaa", "qac"], 300)
    data = {"train": corpora["train"][1:], "test": corpora["test"]}
    parent = load_run_config(write_config(tmp_path, {"run_dir": "run", "data": data}), [f"train.init_from={model}"])
    (child,) = addition_configs(parent, ModelFolder(model)).values()
    file = write_child_config(child)
    assert "steps" not in json.loads(Path(file).read_text())["train"]
    (preparation := Preparation(load_run_config(file))).run()
    assert preparation.warnings == []  # the test set's old languages are no mistake
    config = make_plan(load_run_config(file)).config
    assert config.model == ModelFolder(model).model_config
    assert (config.vocab.size, config.train.steps, config.data.hold_out) == (1000, 1000, 500)
