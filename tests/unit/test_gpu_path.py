"""What can be checked of the GPU's code with no GPU."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.data.sentences import Sentences
from m2scale.inference.loaded import LoadedModel
from m2scale.kernels import portable
from m2scale.kernels.gpu import builtin, trials
from m2scale.model.grouped import GroupedNetwork
from m2scale.model.keys import ModuleKey
from m2scale.parallel.bundles import bundle, longest_chain
from m2scale.parallel.flat import FlatParameters
from m2scale.search.beam import Search
from m2scale.search.device_beam import STEPS_BETWEEN_SYNCS, device_beam_search
from m2scale.search.stepper import capacity_for
from m2scale.training.gradients import accumulate_gradients
from m2scale.training.loader import BatchLoader
from tests.support import reference
from tests.support.runs import make_config, make_plan
from tests.unit.test_decoding import LINES

pytestmark = pytest.mark.integration

CPU = torch.device("cpu")
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not made for this system")


def run_module(name, *arguments, **environment):
    return subprocess.check_output([sys.executable, "-m", name, *arguments], env=os.environ | environment)


@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["model.tie_output=true", "model.adapters={qaa: 8}", "train.freeze=['*.en']", "loss.consistency=1"],
        ["method=fixed", "model.groups={pair: {languages: [qaa, qab], share: [encoder]}}"],
        ["model.groups={pair: {languages: [qaa, qab]}}"],
        ["model.rotary=false", "model.qk_norm=false"],
    ],
    ids=["default", "frozen and adapted", "a shared encoder", "a group", "the original layers"],
)
def test_the_grouped_path_gives_the_gradients_of_the_plain_one(tmp_path, settings):
    plan = make_plan(make_config(tmp_path, "model.dropout=0", *settings))
    batches, outcomes = list(BatchLoader(plan, range(len(plan.schedule.slots))).batches(0).values()), []
    for grouped in (False, True):
        network, _ = reference.initial_network(plan), torch.manual_seed(0)
        for key, module in network.modules.items():
            module.train(key in plan.trained).requires_grad_(key in plan.trained)
            for parameter in module.parameters():  # or all languages would have the same layers
                parameter.data += 0.05 * torch.randn_like(parameter)
        network = GroupedNetwork(network.model_config, network.modules) if grouped else network
        losses = accumulate_gradients(network, batches, plan.config.train, 0.01)
        outcomes.append((losses, [p.grad for key in sorted(plan.trained) for p in network.modules[key].parameters()]))
    torch.testing.assert_close(*outcomes, rtol=1e-3, atol=1e-4)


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
    assert json.loads(run_module("tests.support.triton_checks", "interpret", TRITON_INTERPRET="1")) == {}


@needs_triton
def test_the_triton_kernels_compile_for_ampere_and_hopper(tmp_path):
    compiled = json.loads(run_module("tests.support.triton_checks", "compile", TRITON_CACHE_DIR=str(tmp_path)))
    names = {"shift", "shift_backward", "add_norm", "add_norm_backward", "cross_entropy", "attend_cached"}
    names |= {"norm_rotate", "norm_rotate_backward"}
    assert {name: sorted(set(targets)) for name, targets in compiled.items()} == {n: ["sm_80", "sm_90a"] for n in names}


def test_a_kernel_runs_only_if_it_passes_its_trial(monkeypatch):
    monkeypatch.setattr(trials, "suits", lambda *_: True)
    kernels = trials.Kernels(CPU, torch.float32)
    assert kernels.grouped_product is builtin.grouped_product
    assert kernels.attend is portable.attend  # a CPU has no such flash attention
    assert "attend failed" in kernels.faults["attend"]
    monkeypatch.setattr(builtin._GroupedProduct, "backward", lambda ctx, grad: (*ctx.saved_tensors[:2], None))
    kernels = trials.Kernels(CPU, torch.float32)
    assert kernels.grouped_product is portable.grouped_product
    assert "differs from its twin" in kernels.faults["grouped_product"]


@needs_triton
def test_a_step_stays_within_its_budgets():
    counted = json.loads(run_module("benchmarks.gpu_work", "--json"))
    budgets = {"operators_4": 3000, "operators_12": 4000, "waits_12": 12, "gigabytes_12": 240, "reduction_chain": 16}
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
