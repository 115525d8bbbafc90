"""Invariants 2 to 4, on real DeepSpeed workers."""

import os
import signal

import pytest
import torch

from m2scale.model.keys import BRIDGE, ModuleKey
from tests.support import reference
from tests.support.runs import make_config, make_plan, run_to_end, saved_digests, saved_tensors, train_plainly

# Adam hides a wrongly scaled gradient unless its epsilon is large. This norm clips some modules and not others.
EXACT = [
    "train.optimizer=adamw",
    "model.dropout=0",
    "train.adam_epsilon=0.1",
    "train.learning_rate=0.1",
    "train.clip_norm=0.3",
    "train.weight_decay=0.01",
    "train.embedding_rate=1",
]
MUON = ["train.optimizer=muon", "train.learning_rate=0.01", "train.embedding_rate=3"]


def holders_and_modules(worker):
    run_to_end(worker)
    return worker.placement.holders, set(worker.network.modules)


def relative_error(run_dir, plan):
    """How far the saved weights are from the plain ones, against how far training moved those."""
    expected, start = reference.trained_weights(plan), reference.initial_network(plan).modules
    saved, errors = saved_tensors(run_dir), []
    for key, module in start.items():
        initial, plain, ours = (
            torch.cat([weights[name].flatten() for name in module.state_dict()])
            for weights in (module.state_dict(), expected[str(key)], saved[str(key)])
        )
        errors.append((ours - plain).norm() / (plain - initial).norm())
    return max(errors)


@pytest.mark.parametrize(
    "settings",
    [
        ["cluster.deepspeed=fp32", "method=fixed"],
        [*MUON, "train.batches_per_step=3"],
        [*MUON, "cluster.deepspeed=zero1"],
        [*MUON, "cluster.deepspeed=offload"],
        ["cluster.deepspeed=zero1", "train.micro_batch_tokens=40"],
        ["cluster.deepspeed=offload"],
        ["train.batches_per_step=3", "data.train.0.weight=2"],  # tasks take turns, so some holders have no gradient
    ],
    ids=" ".join,
)
def test_three_workers_compute_the_update_of_one_plain_process(tmp_path, settings):
    config = make_config(tmp_path, *EXACT, *settings)
    results = train_plainly(config, 3, holders_and_modules)
    holders = results[0][0]
    assert len(holders[BRIDGE]) == 3
    assert len(holders[ModuleKey("embedding", "qaa")]) == 2
    for rank, (_, built) in enumerate(results):
        assert built == {key for key, workers in holders.items() if rank in workers}
    assert relative_error(config.run_dir, make_plan(config)) < 1e-3


def pretend_fp16_is_fast():
    """PyTorch computes fp16 on any CPU, slowly. DeepSpeed only refuses it there."""
    import deepspeed

    deepspeed.get_accelerator().is_fp16_supported = lambda: True


@pytest.mark.parametrize(
    "settings", [["cluster.deepspeed=bf16"], ["cluster.deepspeed=zero1", "train.precision=bf16"]], ids=" ".join
)
def test_bf16_stays_close_to_the_plain_update(tmp_path, settings):
    config = make_config(tmp_path, *EXACT, "train.precision=auto", *settings)
    train_plainly(config, 3)
    assert 1e-3 < relative_error(config.run_dir, make_plan(config)) < 0.15


@pytest.mark.parametrize("zero", [0, 1])
def test_fp16_has_one_loss_scale_and_an_overflow_skips_the_step_everywhere(tmp_path, zero):
    def train(name, power, steps):
        own = tmp_path / f"{name}.json"
        own.write_text(
            f'{{"fp16": {{"enabled": true, "initial_scale_power": {power}}}, "zero_optimization": {{"stage": {zero}}}}}'
        )
        config = make_config(
            tmp_path / name, *EXACT, "train.precision=auto", f"cluster.deepspeed={own}", f"train.steps={steps}"
        )
        return config, train_plainly(config, 2, before=pretend_fp16_is_fast)[0][1:]

    config, _ = train("fits", 10, 6)
    assert relative_error(config.run_dir, make_plan(config)) < 0.05
    config, records = train("overflows", 30, 3)
    assert [(r.metrics["skipped_steps"], r.metrics["loss_scale"]) for r in records] == [
        (1, 2**29),
        (1, 2**28),
        (1, 2**27),
    ]
    assert saved_tensors(config.run_dir, part="optimizers") == {}


def die_in_step_six(worker):
    step = worker.step

    def step_or_die(*arguments):
        if worker.progress.step == 5 and worker.comm.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        step(*arguments)

    worker.step = step_or_die
    run_to_end(worker)


@pytest.mark.parametrize(
    "settings", [[], ["train.precision=bf16"], ["cluster.deepspeed=zero1", "train.precision=bf16"]], ids=" ".join
)
def test_killed_and_resumed_equals_uninterrupted(tmp_path, settings):
    settings = ["train.steps=9", "train.checkpoint_every=2", "train.batches_per_step=4", "model.dropout=0.2", *settings]
    undisturbed, killed = make_config(tmp_path / "a", *settings), make_config(tmp_path / "b", *settings)
    train_plainly(undisturbed, 3)
    with pytest.raises((ChildProcessError, RuntimeError)):
        train_plainly(killed, 3, die_in_step_six)
    started, *_ = train_plainly(killed, 3)[0]
    assert started.step == 4
    assert saved_digests(killed.run_dir) == saved_digests(undisturbed.run_dir)


@pytest.mark.parametrize("settings", [EXACT, EXACT + MUON], ids=["AdamW", "Muon"])
def test_a_checkpoint_resumes_on_another_number_of_workers(tmp_path, settings):
    train_plainly(make_config(tmp_path, *settings, "train.steps=3", "cluster.deepspeed=zero1"), 3)
    config = make_config(tmp_path, *settings)
    assert train_plainly(config, 2)[0][0].step == 3
    assert relative_error(config.run_dir, make_plan(config)) < 1e-3


def test_frozen_and_idle_modules_do_not_change(tmp_path):
    every_step = ["train.checkpoint_every=1", "train.keep_checkpoints=9", "train.weight_decay=0.1"]
    config = make_config(tmp_path, "train.batches_per_step=3", "train.freeze=[decoder.en]", *every_step)
    plan = make_plan(config)
    train_plainly(config, 3)

    def state(step, key):
        return [saved_tensors(config.run_dir, step, part).get(str(key), {}) for part in ("modules", "optimizers")]

    frozen = ModuleKey("decoder", "en")
    torch.testing.assert_close(
        state(6, frozen), [reference.initial_network(plan).modules[frozen].state_dict(), {}], rtol=0, atol=0
    )
    idle_after_use = 0
    for step in range(1, 6):
        tasks = [slot.task_at(step) for slot in plan.schedule.slots]
        used = {key for task in tasks for key in task.modules} - {frozen}
        if all(task.source != "en" for task in tasks):
            used -= {ModuleKey("encoder", "en")}  # it runs only as the alignment's guide, and must not move for that
        for key in plan.parameters:
            before, after = state(step, key), state(step + 1, key)
            if key in used:
                assert not all(torch.equal(before[0][name], after[0][name]) for name in before[0])
            else:
                torch.testing.assert_close(after, before, rtol=0, atol=0)
                idle_after_use += bool(before[1])
    assert idle_after_use > 0
