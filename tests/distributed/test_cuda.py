"""These skip without the hardware."""

import pytest
import torch

from data_tools.toy_languages import generate
from m2scale import Translator
from m2scale.kernels.gpu.trials import Kernels
from m2scale.training.gradients import accumulate_gradients
from m2scale.training.loader import BatchLoader
from tests.distributed.test_invariants import EXACT, MUON, relative_error
from tests.support import reference
from tests.support.runs import make_config, make_plan, saved_digests, train_plainly


def needs(gpus):
    return pytest.mark.skipif(torch.cuda.device_count() < gpus, reason=f"needs {gpus} CUDA devices")


@pytest.mark.parametrize("workers", [pytest.param(1, marks=needs(1)), pytest.param(2, marks=needs(2))])
@pytest.mark.parametrize(
    ("preset", "error"), [("fp32", 2e-3), ("bf16", 0.15), ("fp16", 0.05), ("zero1", 0.15), ("offload", 0.15)]
)
def test_gpus_compute_the_update_of_one_plain_process(tmp_path, workers, preset, error):
    config = make_config(tmp_path, *EXACT, "train.precision=auto", f"cluster.deepspeed={preset}")
    train_plainly(config, workers, device="cuda")
    assert relative_error(config.run_dir, make_plan(config)) < error


@needs(1)
def test_muon_on_a_gpu_computes_the_plain_update(tmp_path):
    config = make_config(tmp_path, *EXACT, *MUON)
    train_plainly(config, device="cuda")
    assert relative_error(config.run_dir, make_plan(config)) < 2e-3


@needs(1)
def test_the_forward_and_backward_passes_never_wait_for_the_gpu(tmp_path):
    plan = make_plan(make_config(tmp_path))
    network, batches = reference.initial_network(plan), BatchLoader(plan, range(6)).batches(0)
    for module in network.modules.values():
        module.to("cuda", torch.bfloat16)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = accumulate_gradients(network, list(batches.values()), plan.config.train, 0.001)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(loss.isfinite() for parts in losses for loss in parts.values())


@needs(1)
def test_a_gpu_translates_as_a_cpu_does(model):
    lines = generate(20, seed=5)["qaa"]
    on_gpu, on_cpu = (
        Translator.load(model, device, "fp32").translate(lines, "qaa", "en") for device in ("cuda", "cpu")
    )
    assert on_gpu == on_cpu


@needs(1)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_every_kernel_passes_its_trial(dtype):
    assert Kernels(torch.device("cuda", 0), dtype).try_all() == []


@needs(1)
def test_a_deterministic_run_resumes_bit_for_bit(tmp_path):
    settings = ["train.deterministic=true", "train.precision=auto"]
    for name, steps in (("whole", 6), ("resumed", 3), ("resumed", 6)):
        train_plainly(make_config(tmp_path / name, *settings, f"train.steps={steps}"), device="cuda")
    assert saved_digests(tmp_path / "whole/run") == saved_digests(tmp_path / "resumed/run")
