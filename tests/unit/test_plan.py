import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from m2scale.artifacts.model_index import ModelIndex
from m2scale.config import Config
from m2scale.errors import UserError
from m2scale.languages.coverage import Coverage, choose_coverage
from m2scale.model.keys import BRIDGE, ModuleKey
from m2scale.parallel.placement import place
from m2scale.parallel.plan import Plan
from m2scale.parallel.schedule import Schedule
from m2scale.storage.stored_file import StoredFile
from tests.support.runs import small_config_file, write_config


def plan_for(count, hubs=("en",), **settings):
    languages = [*hubs, *(f"x{number:04}" for number in range(count - len(hubs)))]
    settings["tasks"] = {"hub": list(hubs), **settings.get("tasks", {})}
    config = Config(run_dir="unused", data={"train": [{"file": "unused"}]}, **settings)
    return Plan(config, choose_coverage(config.tasks, [languages]))


def summary_of(plan, workers):
    return plan.summary(plan.place([""] * workers), "bf16")


@pytest.mark.parametrize(("others", "millions"), [(["de", "fi", "fr"], 79.4), (["de", "es", "nl", "fr"], 98.6)])
def test_the_base_preset_has_the_published_size(cli, tmp_path, others, millions):
    corpus = {"for": others, "files": {"en": "{pair}.en", "{lang}": "{pair}.{lang}"}}
    status, out, _ = cli("plan", write_config(tmp_path, {"run_dir": "run", "data": {"train": [corpus]}}), "--json")
    assert (status, round(json.loads(out)["parameters"] / 1e6, 1)) == (0, millions)


@pytest.mark.integration
def test_plan_uses_the_prepared_data_only_while_it_fits_the_config(cli, tmp_path):
    config = small_config_file(tmp_path)
    before = json.loads(cli("plan", config, "--json")[1])
    cli("prepare", config)
    after = json.loads(cli("plan", config, "--json")[1])
    assert after["parameters"] < before["parameters"]
    assert after["tasks"]["en:qaa"]["epochs"] > 0
    assert "not prepared yet" in cli("plan", config, "vocab.size=400")[1]


def test_the_tasks_of_each_setting():
    def names(**tasks):
        return {task.name.replace("x000", "") for task in plan_for(3, tasks=tasks).schedule.tasks}

    assert names() == {"en:0", "0:en", "en:1", "1:en", "0:0", "1:1", "en:en"}
    assert names(denoise_hub=False) == {"en:0", "0:en", "en:1", "1:en", "0:0", "1:1"}
    assert names(directions="all", denoise="none") == {"en:0", "0:en", "en:1", "1:en", "0:1", "1:0"}
    assert names(directions=["x0000:x0001"], denoise="none") == {"0:1"}


@given(weights=st.lists(st.floats(0.05, 20), min_size=10, max_size=10), slots=st.integers(1, 14))
def test_each_task_takes_its_batches_in_order_with_none_skipped(weights, slots):
    tasks = plan_for(4).schedule.tasks
    schedule, taken = Schedule(dict(zip(tasks, weights, strict=True)), ["en"], slots), Counter()
    for step in range(40):
        for number, slot in enumerate(schedule.slots):
            assert schedule.batch_number(step, number) == taken[slot.task_at(step)]
            taken[slot.task_at(step)] += 1
    for task, weight in zip(tasks, weights, strict=True):
        assert schedule.batches_per_step(task) > 0
        assert schedule.batches_per_step(task) == pytest.approx(slots * weight / sum(weights), rel=0.2, abs=0.02)


@given(
    languages=st.integers(2, 12), slots=st.integers(1, 30), directions=st.sampled_from(["hub", "all"]), data=st.data()
)
def test_every_slot_has_one_worker_and_every_worker_a_slot(languages, slots, directions, data):
    schedule = plan_for(languages, tasks={"directions": directions}, train={"batches_per_step": slots}).schedule
    work = data.draw(st.lists(st.floats(0.1, 5), min_size=slots, max_size=slots))
    nodes = data.draw(st.lists(st.sampled_from("abc"), min_size=1, max_size=slots))
    placement = place(schedule, work, nodes)
    assert sorted(slot for own in placement.slots for slot in own) == list(range(slots))
    assert len(placement.slots) == len(nodes)
    for worker, own in enumerate(placement.slots):
        assert own
        needed = {key for slot in own for task in schedule.slots[slot].tasks for key in task.modules}
        assert set(placement.modules_of(worker)) == needed


@pytest.mark.parametrize("slots", [4, None])
def test_traffic_does_not_grow_with_the_languages(slots):
    few, many = (summary_of(plan_for(count, train={"batches_per_step": slots}), 4) for count in (20, 100))
    assert few["replicated"] == many["replicated"] == ["bridge", "decoder.en", "embedding.en", "encoder.en"]
    assert few["sync_bytes_per_step"] == many["sync_bytes_per_step"]
    assert max(worker["parameters"] for worker in many["workers"]) < 0.3 * many["parameters"]
    assert max(worker["load"] for worker in many["workers"]) < 1.1


def test_a_heavy_language_is_split_over_workers_of_one_node():
    tasks = plan_for(5, tasks={"denoise_hub": False}).schedule.tasks
    schedule = Schedule({task: 3 if "x0001" in task.name else 1 for task in tasks}, ["en"], 18)
    nodes = ["a", "b", "a", "b", "c", "b"]
    holders = place(schedule, [1] * 18, nodes).holders
    workers = holders[ModuleKey("embedding", "x0001")]
    assert [nodes[worker] for worker in workers] == ["b"] * 3
    assert len(holders[ModuleKey("embedding", "x0002")]) == 1
    assert len(holders[BRIDGE]) == 6


def test_only_the_hubs_are_replicated_when_there_are_several():
    replicated = summary_of(plan_for(18, hubs=("en", "zh")), 4)["replicated"]
    assert {name.partition(".")[2] for name in replicated} == {"", "en", "zh"}


def test_all_pairs_are_cut_into_tiles():
    workers = summary_of(plan_for(32, tasks={"directions": "all"}), 32)["workers"]
    assert sum(len(worker["languages"]) for worker in workers) / 32 < 14
    assert max(worker["load"] for worker in workers) < 1.15


def test_placement_keeps_within_memory_or_refuses():
    schedule = plan_for(7, tasks={"denoise_hub": False}).schedule
    work = [5] * 3 + [1] * 15  # alone, balance would give one worker five languages
    assert max(map(len, place(schedule, work, ["", ""]).slots)) == 15
    placement = place(schedule, work, ["", ""], fits=lambda held: len(held) <= 4 + 3 * 3)
    assert [len(own) for own in placement.slots] == [9, 9]
    with pytest.raises(UserError, match=r"cluster\.memory_gb"):
        plan_for(100, cluster={"memory_gb": 8}).place(["", ""])


def test_more_workers_than_slots_is_refused():
    with pytest.raises(UserError, match=r"train\.batches_per_step"):
        plan_for(2).place([""] * 5)


@pytest.mark.parametrize(("train_bridge", "millions"), [("false", 19.3), ("true", 21.6)])
def test_an_added_base_language_has_the_published_size(cli, tmp_path, train_bridge, millions):
    unread = StoredFile(name="unread", digest="")
    coverage, files = Coverage(["en"], [("de", "en"), ("en", "de")], ["de"]), {"de": unread, "en": unread}
    index = ModelIndex(shape={}, coverage=coverage, max_tokens=9, step=1, vocabularies=files, modules={})
    index.publish(str(tmp_path / "base"))
    config = write_config(tmp_path, {"run_dir": "run", "data": {"train": [{"files": {"en": "a", "fr": "b"}}]}})
    out = cli("plan", config, f"addition.train_bridge={train_bridge}", "--add-to", tmp_path / "base", "--json")[1]
    assert round(json.loads(out)["trained_parameters"] / 1e6, 1) == millions


def test_the_pivot_may_hand_text_between_two_copies_of_the_hub():
    bilingual = Coverage(["en-1", "en-2", "zh"], [("de", "en-1"), ("en-2", "fr"), ("zh", "ja")], [])
    assert (bilingual.pivot("de", "fr"), bilingual.pivot("de", "ja")) == (("en-1", "en-2"), None)


def test_zero_and_offload_lower_the_memory_and_the_checkpoint_has_a_size():
    summaries = [
        summary_of(plan_for(4, cluster={"device": "cuda", "deepspeed": name}), 4)
        for name in ("bf16", "zero1", "offload")
    ]
    plain, partitioned, offloaded = (summary["workers"][0]["memory_bytes"] for summary in summaries)
    assert plain > partitioned > offloaded
    assert summaries[0]["checkpoint_bytes"] == 12 * summaries[0]["parameters"]


def test_a_setting_that_multiplies_the_traffic_is_named():
    assert summary_of(plan_for(12), 4)["warnings"] == []
    (warning,) = summary_of(plan_for(12, tasks={"directions": "all"}), 4)["warnings"]
    assert "tasks.directions" in warning
