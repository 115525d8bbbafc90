"""The stage that completes the pairs, without Ray: its directions, its data, its settings and its cost."""

import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_tools.corpora import synthetic
from data_tools.corpora.readers import read_rows
from data_tools.prepare.pipeline import Preparation
from data_tools.prepare.store import Store
from data_tools.synthetic.completion import (
    Completion,
    choose_completions,
    rows_to_translate,
    sample_sizes,
    write_both_directions,
    write_real_pairs,
)
from m2scale import storage
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_run_config
from m2scale.data.prepared import read_hashed_table
from m2scale.languages.coverage import BLOCK_LANGUAGES, Coverage
from m2scale.languages.direction import Direction
from m2scale.parallel.plan import Plan
from ray_jobs.workflows.addition_configs import addition_configs
from ray_jobs.workflows.completion_stage import CompletionStage
from tests.support.runs import make_config, small_config_file, write_config

ON = "complete_pairs.rounds=1"


def around_english(count, *more):
    codes = [f"l{n:03d}" for n in range(count)]
    pairs = [each for code in codes for each in (Direction("en", code), Direction(code, "en"))]
    return Coverage(["en"], sorted([*pairs, *map(Direction.parse, more)]), codes)


def stage_of(config):
    return CompletionStage.of(config, Preparation(config).coverage)


@given(count=st.integers(2, 60))
def test_every_language_is_completed_into_at_most_four_others(count):
    completions = choose_completions(coverage := around_english(count))
    for code in coverage.denoised:
        assert 1 <= sum(each.real == code for each in completions) < BLOCK_LANGUAGES
    assert {(each.generated, each.real) for each in completions} == {(e.real, e.generated) for e in completions}


def test_a_pair_with_real_text_in_both_directions_is_not_completed():
    completions = choose_completions(around_english(3, "l000:l001", "l001:l000"))
    assert {frozenset((each.real, each.generated)) for each in completions} == {
        frozenset(("l000", "l002")),
        frozenset(("l001", "l002")),
    }


@given(groups=st.lists(st.tuples(st.integers(0, 500), st.floats(0.01, 10)), min_size=1), share=st.floats(0, 1))
def test_a_sample_has_the_size_asked_for_and_takes_no_row_twice(groups, share):
    sizes, weights = zip(*((size + 1, weight) for size, weight in groups), strict=True)
    quotas = sample_sizes(sizes, weights, total := round(share * sum(sizes)))
    assert sum(quotas) == total
    assert all(0 <= quota <= size for quota, size in zip(quotas, sizes, strict=True))


def test_a_sample_follows_the_corpora_weights():
    assert sample_sizes([1000, 1000], [3, 1], 400) == [300, 100]
    assert sample_sizes([100, 1000], [100, 1], 400) == [100, 300]


def test_the_rows_to_translate_are_real_aligned_pairs_and_no_more_than_the_stage_reads(tmp_path):
    manifest = Preparation(make_config(tmp_path, pairs=900)).run()
    completions = choose_completions(manifest.coverage)
    assert completions == [Completion("qaa", "en", "qab"), Completion("qab", "en", "qaa")]
    few, all_rows = (rows_to_translate(manifest, completions, tokens)["qaa", "en"] for tokens in (100, 1e9))
    assert (few, all_rows) == (500, sum(shard.rows for shard in manifest.train["en:qaa"]))

    source = write_real_pairs(manifest, ("qaa", "en"), few, [1, 1], 1, str(tmp_path))
    written = {tuple(row.texts) for row in read_rows(source)}
    sides = ((tmp_path / f"train.en-qaa.{code}").read_text().splitlines() for code in ("qaa", "en"))
    assert len(written) == few
    assert written < set(zip(*sides, strict=True))


def test_each_generated_row_trains_both_directions(tmp_path):
    row = {"source": "generated", "target": "real", "origin": "x", "line": 1, "score": -1.0, "model": "m"}
    batch = pa.RecordBatch.from_pylist([row], synthetic.SCHEMA)
    name = Store(str(tmp_path / "one")).put_table("shards", dict(zip(batch.schema.names, batch.columns, strict=True)))
    storage.write_json(str(tmp_path / "one" / synthetic.INDEX), {"format": 1, "shards": {"fr:de": [name]}})
    write_both_directions([str(tmp_path / "one")], str(tmp_path / "both"))
    found = {
        str(pair): [(each["source"], each["target"]) for each in read_hashed_table(file).to_pylist()]
        for pair, (file,) in synthetic.read_index(str(tmp_path / "both")).items()
    }
    assert found == {"fr:de": [("generated", "real")], "de:fr": [("real", "generated")]}


def test_half_of_each_step_is_synthetic_and_nothing_is_denoised(tmp_path):
    stage = stage_of(make_config(tmp_path, ON, "train={steps: 900, schedule: linear, patience: 2}"))
    plan = stage.plan(None)
    batches = dict.fromkeys(("translation", "synthetic"), 0)
    for task in plan.schedule.tasks:
        batches[task.kind] += plan.schedule.batches_per_step(task)
    assert batches == pytest.approx({"translation": 4, "synthetic": 4})
    train = plan.config.train
    assert (train.steps, train.learning_rate, train.patience) == (300, pytest.approx(0.007), None)
    assert plan.config.loss.alignment == 0


def test_a_first_stage_that_stopped_early_gets_a_stage_in_proportion(tmp_path):
    config = make_config(tmp_path, ON, "train={steps: 90000, patience: 2}")
    assert CompletionStage.of(config, Preparation(config).coverage, first_steps=600).steps == 200


@pytest.mark.parametrize("settings", [[], [ON, "method=published"], [ON, "tasks.directions=[en:qaa, qaa:en]"]])
def test_runs_that_have_no_such_stage(tmp_path, settings):
    assert stage_of(make_config(tmp_path, *settings)) is None


def test_plan_shows_a_cost_and_traffic_that_grow_at_most_linearly(cli, tmp_path):
    def planned(count, *options):
        corpus = {"for": around_english(count).denoised, "files": {"en": "{lang}.en", "{lang}": "{lang}.txt"}}
        settings = {"run_dir": "run", "data": {"train": [corpus]}, "cluster": {"workers": count // 5, "device": "cpu"}}
        status, out, _ = cli("plan", write_config(tmp_path, settings), ON, *options)
        assert status == 0
        return out

    few, many = (json.loads(planned(count, "--json"))["complete_pairs"] for count in (10, 40))
    assert (len(few["directions"]), len(many["directions"])) == (40, 160)
    assert many["batches_per_step"] == pytest.approx(4 * few["batches_per_step"], rel=0.05)
    assert many["training_cost"] == pytest.approx(few["training_cost"], rel=0.05)
    assert 0 < many["sync_bytes_per_step"] <= 4 * few["sync_bytes_per_step"]
    assert all(word in planned(10) for word in ("completes the pairs of 40 directions", "Cost: ", "MB per step"))


def test_plan_counts_the_sentences_once_the_data_is_prepared(cli, tmp_path):
    manifest = Preparation(make_config(tmp_path)).run()
    stage = json.loads(cli("plan", tmp_path / "config.yaml", ON, "--json")[1])["complete_pairs"]
    rows = sum(shard.rows for view in ("en:qaa", "en:qab") for shard in manifest.train[view])
    assert stage["generated_sentences"] == rows


def test_an_added_language_is_paired_with_old_ones_that_stay_frozen(model, tmp_path):
    config = load_run_config(small_config_file(tmp_path, ("qac",)), [f"train.init_from={model}", ON])
    child = addition_configs(config, ModelFolder(model))["qac"]
    stage = stage_of(child)
    assert list(map(str, stage.directions)) == ["qaa:qac", "qab:qac", "qac:qaa", "qac:qab"]
    assert {key.owner for key in stage.plan(None).trained} == {"qac"}
    assert stage.plan(None).trained == Plan(child, stage.coverage).trained
