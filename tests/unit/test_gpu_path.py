"""What can be checked of the GPU's code with no GPU."""

import json
import math
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.data.sentences import Sentences
from m2scale.errors import RunError
from m2scale.inference.loaded import LoadedModel
from m2scale.kernels import portable
from m2scale.kernels.gpu import trials
from m2scale.kernels.layout import Layout, similar_lengths
from m2scale.model.keys import ModuleKey
from m2scale.parallel.bundles import bundle, longest_chain
from m2scale.parallel.flat import FlatParameters
from m2scale.search.beam import Search
from m2scale.search.device_beam import STEPS_BETWEEN_SYNCS, device_beam_search
from m2scale.search.stepper import capacity_for
from m2scale.tasks.task import Needs
from m2scale.tasks.terms.consistency import Consistency
from m2scale.training.loader import BatchLoader
from m2scale.training.loader_process import in_processes
from tests.support.runs import make_config, make_plan
from tests.unit.test_decoding import LINES

pytestmark = pytest.mark.integration

CPU = torch.device("cpu")
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not made for this system")


def run_module(name, *arguments, **environment):
    return subprocess.check_output([sys.executable, "-m", name, *arguments], env=os.environ | environment)


@needs_triton
def test_the_grouped_layers_give_the_gradients_of_the_plain_ones_in_the_interpreter():
    names = ["frozen and adapted", "a shared encoder"]  # tests/gpu has them all
    assert json.loads(run_module("tests.support.triton_checks", "grouping", *names, TRITON_INTERPRET="1")) == names


@pytest.mark.parametrize("beam", [1, 4])
def test_the_search_on_the_device_equals_the_one_on_the_host(model, beam):
    loaded = LoadedModel(ModelFolder(model), "cpu", "fp32", 4)
    text = Sentences.of([loaded.vocabulary("qaa").encode(line) for line in LINES])
    (memory,), limits = loaded.network("qaa").encode(["qaa"], [text]), np.resize([30, 2, 30, 5, 1, 3, 4], len(LINES))
    stepper = loaded.generator("en").stepper(memory, capacity_for(limits + STEPS_BETWEEN_SYNCS, beam))
    ours = device_beam_search(stepper, limits, Search(beam), CPU)
    for found, expected in zip(ours, loaded.generator("en").generate(memory, limits, Search(beam)), strict=True):
        assert [each.tokens for each in found] == [each.tokens for each in expected]
        assert [each.score for each in found] == pytest.approx([each.score for each in expected], abs=1e-4)


@needs_triton
def test_the_triton_kernels_equal_their_twins_in_the_interpreter():
    assert json.loads(run_module("tests.support.triton_checks", "kernels", TRITON_INTERPRET="1")) == {}


@needs_triton
def test_the_triton_kernels_compile_for_ampere(tmp_path):
    compiled = json.loads(run_module("tests.support.triton_checks", "compile", "80", TRITON_CACHE_DIR=str(tmp_path)))
    source = "".join(file.read_text() for file in Path(trials.__file__).parent.glob("*.py"))
    programs = set(re.findall(r"launch\(\s*(_\w+)", source))
    assert len(programs) > 10
    assert compiled == dict.fromkeys(programs, "sm_80")


def test_a_kernel_runs_only_if_it_passes_its_trial(monkeypatch):
    candidates = {
        "missing": None,
        "wrong": lambda x, rate: portable.relu_dropout(x + 0.1, rate),
        "keeps all": lambda x, rate: portable.relu_dropout(x, 0),
        "right": lambda x, rate: portable.relu_dropout(x, rate),
    }
    monkeypatch.setattr(trials, "kernel_in", lambda home, name: candidates[home])
    for home, fault in (("missing", "failed"), ("wrong", "differs from its twin"), ("keeps all", "drops the wrong")):
        monkeypatch.setitem(trials.HOMES, "relu_dropout", [home])
        kernels = trials.Kernels(CPU, torch.float32)
        assert kernels.relu_dropout is portable.relu_dropout
        assert fault in kernels.faults["relu_dropout"]
    monkeypatch.setitem(trials.HOMES, "relu_dropout", list(candidates))
    assert trials.Kernels(CPU, torch.float32).relu_dropout is candidates["right"]


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=8))
def test_plain_attention_pads_each_class_of_lengths_apart(pairs):
    queries, keys = (Layout.of(np.array(side)) for side in zip(*pairs, strict=True))
    q, k, v = (torch.randn(side.tokens, 4) for side in (queries, keys, keys))
    by_sentence = zip(q.split(queries.lengths.tolist()), *(x.split(keys.lengths.tolist()) for x in (k, v)), strict=True)
    expected = torch.cat([(a @ b.T / 2).softmax(1) @ c for a, b, c in by_sentence])
    torch.testing.assert_close(portable.attend(q, k, v, queries, keys, 1, False, 0.0), expected)
    lengths = queries.lengths
    assert sum(len(each) * lengths[each].max() for each in similar_lengths(lengths)) <= 1.5 * queries.tokens


def test_other_processes_build_the_same_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(Consistency, "needs", lambda _, pair, __: Needs(group_size=3 if pair.source == "en" else 1))
    plan = make_plan(make_config(tmp_path, "tasks.stand_ins=0.5", "loss.consistency=1"))
    slots = range(len(plan.schedule.slots))
    loaded = list(islice(BatchLoader(plan, slots).from_step(3, for_gpu=True), 5))
    for step, batches in enumerate(loaded, 3):
        for ours, theirs in zip(batches.values(), BatchLoader(plan, slots).batches(step).values(), strict=True):
            assert (ours.task, ours.number, ours.source.rows()) == (theirs.task, theirs.number, theirs.source.rows())
            assert ours.target.rows() == theirs.target.rows()
    assert any(first.group and first.group is loaded[1][slot].group for slot, first in loaded[0].items())
    assert not [child for child in psutil.Process().children() if "loader_process" in " ".join(child.cmdline())]


def test_a_loader_process_reports_its_error_or_its_death():
    with pytest.raises(ValueError, match="math domain error"):
        next(in_processes(math.sqrt, -1, 1))
    with pytest.raises(RunError, match="has died"):
        next(in_processes(os._exit, 1, 1))


@needs_triton
def test_a_step_stays_within_its_budgets():
    counted = json.loads(run_module("benchmarks.gpu_work", "--json"))
    budgets = {"operators_4": 1300, "operators_12": 1600, "waits_12": 12, "gigabytes_12": 160, "reduction_chain": 16}
    budgets |= {"peak_gib_training": 14, "peak_gib_search": 14}
    assert {key: counted[key] for key, most in budgets.items() if not 0 < counted[key] <= most} == {}
    assert counted["waits_search"] < 0.5


@given(st.lists(st.sets(st.integers(0, 9), min_size=1), min_size=1, max_size=20), st.integers(0, 20))
def test_bundles_hold_each_module_once_and_wait_only_for_their_neighbours(replica_sets, busy):
    holders = {ModuleKey("encoder", str(n)): tuple(sorted(own)) for n, own in enumerate(replica_sets)}
    never_idle = set(list(holders)[:busy])
    bundles = bundle(holders, never_idle)
    assert sorted((key, each.holders) for each in bundles for key in each.keys) == sorted(holders.items())
    assert all(len(each.keys) == 1 or set(each.keys) <= never_idle for each in bundles)
    assert longest_chain(bundles) <= max(sum(bool({*a.holders} & {*b.holders}) for b in bundles) for a in bundles)


def test_micro_batches_in_bf16_are_summed_in_fp32():
    layer = torch.nn.Linear(1, 1, bias=False)
    flat = FlatParameters({ModuleKey("bridge"): layer})
    flat.bind(torch.bfloat16)
    for _ in range(1000):  # a sum in bf16 would stop at 256
        layer(torch.ones(1, dtype=torch.bfloat16)).backward()
        flat.absorb_gradients()
    assert flat.gradient.tolist() == [1000]


def test_the_gpu_benchmark_runs_on_a_cpu(tmp_path):
    run_module("benchmarks.gpu", "--device=cpu", f"--out={tmp_path}/results.json")
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["summary"]["tiny"]["vs_plain"] > 0
    assert results["tiny, m2scale"]["low"] <= results["tiny, m2scale"]["high"]
