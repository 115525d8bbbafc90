"""These skip without the hardware."""

import pytest
import torch

from data_tools.toy_languages import generate
from m2scale import Translator
from m2scale.kernels.gpu.trials import Kernels, fault_of
from m2scale.training.gradients import accumulate_gradients
from tests.distributed.test_invariants import EXACT, MUON, relative_error
from tests.support.grouping import SETTINGS, assert_grouping_changes_nothing, assert_the_gradient_holds_with_dropout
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
@pytest.mark.parametrize("name", SETTINGS)
def test_the_grouped_layers_give_the_gradients_of_the_plain_ones(tmp_path, name):
    assert_grouping_changes_nothing(tmp_path, "cuda", *SETTINGS[name])


@needs(1)
def test_the_grouped_gradient_holds_with_dropout(tmp_path):
    assert_the_gradient_holds_with_dropout(tmp_path, "cuda")


def passes_without_waiting(worker):
    from m2scale.model.grouped import GroupedNetwork

    assert (worker.kernel_faults, type(worker.network)) == ([], GroupedNetwork)
    batches = list(next(worker.batches_from(0)).values())
    torch.cuda.set_sync_debug_mode("error")
    losses = accumulate_gradients(worker.network, batches, worker.config.train, 0.001)
    torch.cuda.set_sync_debug_mode("default")
    return [float(loss) for parts in losses for loss in parts.values()]


@needs(1)
def test_the_forward_and_backward_passes_never_wait_for_the_gpu(tmp_path):
    (losses,) = train_plainly(make_config(tmp_path, "train.precision=auto"), body=passes_without_waiting, device="cuda")
    assert all(0 < loss < 1e4 for loss in losses)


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
    if dtype != torch.float32 and torch.cuda.get_device_capability()[0] >= 8:
        assert fault_of("attend", "flash", torch.device("cuda", 0), dtype) == ""


@needs(1)
def test_a_deterministic_run_resumes_bit_for_bit(tmp_path):
    settings = ["train.deterministic=true", "train.precision=auto"]
    for name, steps in (("whole", 6), ("resumed", 3), ("resumed", 6)):
        train_plainly(make_config(tmp_path / name, *settings, f"train.steps={steps}"), device="cuda")
    assert saved_digests(tmp_path / "whole/run") == saved_digests(tmp_path / "resumed/run")
