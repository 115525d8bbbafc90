"""What the loop does about validation, stopping and faults, on real DeepSpeed workers."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch

from data_tools.corpora.listing import list_sources
from data_tools.toy_languages import generate
from m2scale import Translator
from m2scale.artifacts.checkpoint import Checkpoints
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import load_run_config
from m2scale.errors import RunError, UserError
from m2scale.evaluation.scoring import Scoring
from m2scale.inference.options import DecodeOptions
from m2scale.model.keys import ModuleKey
from m2scale.training.events import Artifact, Notice, Record, Samples
from m2scale.training.loader import BatchLoader
from ray_jobs.workflows.addition_configs import addition_configs
from ray_jobs.workflows.evaluate import evaluate_job
from tests.support import reference
from tests.support.runs import (
    Recorder,
    make_config,
    make_plan,
    run_to_end,
    saved_digests,
    saved_tensors,
    small_config_file,
    train_plainly,
)


def records(events):
    return {event.step: event.metrics for event in events if isinstance(event, Record)}


def test_validation_does_not_depend_on_the_workers(tmp_path):
    configs = {n: make_config(tmp_path / str(n), "train.steps=1", "train.learning_rate=1e-9") for n in (1, 3)}
    one, three = (records(train_plainly(config, workers)[0])[1] for workers, config in configs.items())
    names = [name for name in one if name.startswith("valid_loss/")]
    assert len(names) == 4
    assert [three[name] for name in names] == pytest.approx([one[name] for name in names], rel=1e-5)


def test_validation_bleu_covers_pairs_that_no_worker_holds_and_can_choose_the_model(model, tmp_path):
    settings = [f"run_dir={tmp_path}", f"train.init_from={model}", "train.bleu_sentences=100", "train.best_by=bleu"]
    config = load_run_config(str(Path(model).parents[1] / "config.yaml"), [*settings, "train.validate_every=2"])
    events = train_plainly(config, 2)[0]
    scored = {step: metrics for step, metrics in records(events).items() if "valid_bleu" in metrics}
    best = max(scored, key=lambda step: scored[step]["valid_bleu"])
    assert ModelFolder(config.run_dir).index.step == best
    result = evaluate_job(
        Scoring(config.run_dir, DecodeOptions(beam=1)), [listed.source for listed in list_sources(config, "valid")]
    )
    assert result["zero_shot_bleu"] > 0
    for name, score in result["directions"].items():
        assert scored[best][f"valid_bleu/{name}"] == pytest.approx(score["bleu"], abs=0.05)
    samples = next(event for event in events if isinstance(event, Samples)).translations["qaa:qab"]
    assert samples[0]["reference"] == Path(model).parents[1].joinpath("valid.qab").read_text().splitlines()[0]


def test_the_model_can_be_the_mean_of_the_last_checkpoints(tmp_path):
    config = make_config(tmp_path, "train.checkpoint_every=2", "train.average=2")
    train_plainly(config, 2)
    key = ModuleKey("decoder", "qab")
    before, last = (saved_tensors(config.run_dir, step)[str(key)] for step in (4, 6))
    torch.testing.assert_close(ModelFolder(config.run_dir).weights(key), {n: (before[n] + last[n]) / 2 for n in last})


def test_one_model_for_all_languages_has_one_vocabulary_and_writes_the_language_asked_for(tmp_path):
    group = "model.groups.all.languages=[en, qaa, qab]"
    config = make_config(tmp_path, group, "model.bridge.kind=none", "tasks.denoise=none", "train.steps=60")
    train_plainly(config, 2)
    index = ModelFolder(config.run_dir).index
    assert list(index.modules) == ["decoder.+all", "embedding.+all", "encoder.+all"]
    assert len({file.digest for file in index.vocabularies.values()}) == 1
    text = generate(200, seed=1)
    for code in ("qaa", "qab"):
        words = " ".join(Translator.load(config.run_dir).translate(text["en"][:20], "en", code, beam=1)).split()
        assert sum(word in " ".join(text[code]).split() for word in words) > 0.7 * len(words)


def initial_weights(worker):
    from m2scale.training.resume import resume

    resume(worker, Recorder())
    return {
        str(key): worker.weights(key) for engine in worker.engines for key in engine.keys
    }, worker.manifest.vocabulary("qac").spellings


def test_a_new_language_can_start_from_a_related_one(model, tmp_path):
    file, base = small_config_file(tmp_path, ("qac",)), ModelFolder(model)
    config = load_run_config(file, [f"train.init_from={model}", "addition={related: {qac: qab}, adapter: 4}"])
    ((weights, spellings),) = train_plainly(addition_configs(config, base)["qac"], body=initial_weights)
    assert sorted(weights) == ["decoder.qac", "embedding.qac", "encoder.qac"]
    own = {name: tensor for name, tensor in weights["encoder.qac"].items() if not name.startswith("adapter")}
    assert len(own) < len(weights["encoder.qac"])
    torch.testing.assert_close(own, base.weights(ModuleKey("encoder", "qab")))
    theirs, table = base.vocabulary("qab").spellings, base.weights(ModuleKey("embedding", "qab"))["weight"]
    carried = [(table == row).all(1).nonzero().flatten().tolist() for row in weights["embedding.qac"]["weight"]]
    assert carried == [[theirs.index(piece)] if piece in theirs else [] for piece in spellings]


def test_the_best_model_is_kept_and_training_stops_early(tmp_path):
    overfitting = ["data.train.0.lines=':4'", "data.train.1.lines=':4'", "train.steps=200"]
    config = make_config(tmp_path, *overfitting, "train.checkpoint_every=5", "train.patience=2")
    losses = {step: m["valid_loss"] for step, m in records(train_plainly(config)[0]).items() if "valid_loss" in m}
    best, checkpoints = min(losses, key=losses.get), Checkpoints(config.run_dir)
    assert checkpoints.steps() == [best + 10, best + 5, best]
    assert ModelFolder(config.run_dir).index.modules == checkpoints.read(best).modules
    assert len(list(Path(config.run_dir, "model/modules").iterdir())) == 10


def test_with_no_validation_data_the_model_is_the_last(tmp_path):
    config = make_config(tmp_path, "data.valid=[]", "train.checkpoint_every=4")
    train_plainly(config)
    assert ModelFolder(config.run_dir).index.modules == Checkpoints(config.run_dir).read(6).modules


def stop_when_worker_one_asks(worker):
    from m2scale.training.loop import train

    return train(worker, Recorder(stop_after=3 if worker.comm.rank == 1 else None)).step


def test_a_request_to_stop_saves_a_checkpoint(tmp_path):
    config = make_config(tmp_path)
    assert train_plainly(config, 2, stop_when_worker_one_asks) == [3, 3]
    assert Checkpoints(config.run_dir).steps() == [3]


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("model.width=64", "model.width (was 32, now 64)"),
        ("seed=2", "seed"),
        ("model.adapters.qaa=4", "model.adapters.qaa (was None, now 4)"),
        ("model.groups.both={languages: [qaa, qab], share: [encoder]}", "model.groups.both"),
        ("vocab.size=320", "vocab.size"),
        ("data.train.0.lines=':50'", "data.train"),
        ("data.train.0.weight=2", "weights of data.train"),
    ],
)
def test_a_config_that_no_longer_fits_is_refused(cli, model, tmp_path, override, named):
    folder = shutil.copytree(Path(model).parents[1], tmp_path / "moved")
    status, _, err = cli("train", folder / "config.yaml", "train.batch_tokens=250", override)
    assert status == 2
    assert named in err
    assert "train.steps" not in err


@pytest.mark.parametrize("damaged", ["modules/decoder.qab*", "optimizer/bridge*", "checkpoint.json"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, damaged):
    config = make_config(tmp_path, "train.checkpoint_every=3")
    train_plainly(config, 2)
    expected = saved_digests(config.run_dir)
    (file,) = Path(Checkpoints(config.run_dir).folder(6)).glob(damaged)
    file.write_bytes(file.read_bytes()[:-20] + bytes(20))
    notice, started, *_ = train_plainly(config, 2)[0]
    assert isinstance(notice, Notice)
    assert file.name in notice.text
    assert (started.step, saved_digests(config.run_dir)) == (3, expected)


def test_a_run_with_no_whole_checkpoint_never_starts_again_unasked(tmp_path):
    config = make_config(tmp_path)
    train_plainly(config)
    next(Path(Checkpoints(config.run_dir).folder(6)).glob("modules/*")).unlink()
    with pytest.raises(UserError, match="No checkpoint is whole"):
        train_plainly(config)


def poisoned(steps, worker):
    """One language's decoder gives NaN in these steps."""

    def poison(module, inputs, output):
        if worker.progress.step + 1 in steps:
            return type(output)(output.states * torch.nan, output.layout)

    if decoder := worker.network.modules.get(ModuleKey("decoder", "qab")):
        decoder.register_forward_hook(poison)
    return run_to_end(worker)


def test_a_loss_that_is_not_finite_skips_the_step_on_every_worker(tmp_path):
    config = make_config(tmp_path, "train.checkpoint_every=1", "train.keep_checkpoints=9", "data.valid=[]")
    metrics = records(train_plainly(config, 2, partial(poisoned, {3}))[0])
    assert [metrics[step]["skipped_steps"] for step in range(1, 7)] == [0, 0, 1, 0, 0, 0]
    for part in ("modules", "optimizers"):
        torch.testing.assert_close(
            saved_tensors(config.run_dir, 3, part), saved_tensors(config.run_dir, 2, part), rtol=0, atol=0
        )
    assert all(
        tensor.isfinite().all() for module in saved_tensors(config.run_dir).values() for tensor in module.values()
    )


def test_a_loss_that_stays_not_finite_ends_the_run_and_names_the_tasks(tmp_path):
    with pytest.raises(RunError, match=re.escape("of en:qab, qab:qab is not finite")):
        train_plainly(make_config(tmp_path, "train.max_skipped_steps=3"), 2, partial(poisoned, range(2, 9)))


def bytes_reduced(worker):
    """Counts what reaches torch.distributed, leaving out the votes."""
    all_reduce, sizes = torch.distributed.all_reduce, []

    def counting(tensor, *arguments, **options):
        sizes.append(tensor.nbytes if tensor.numel() > 100 else 0)
        return all_reduce(tensor, *arguments, **options)

    torch.distributed.all_reduce = counting
    return records(run_to_end(worker)), sum(sizes)


def test_the_bytes_reduced_are_those_of_the_plan(tmp_path):
    config = make_config(tmp_path)
    plan = make_plan(config)
    planned = plan.summary(plan.place(["", ""]), "fp32")["sync_bytes_per_step"]
    metrics, reduced = train_plainly(config, 2, bytes_reduced)[0]
    assert reduced / 6 == metrics[6]["sync_bytes_per_step/worker-1"] == planned


@pytest.mark.parametrize("preset", ["fp32", "bf16", "zero1"])
def test_the_logged_gradient_norm_is_the_whole_steps_before_clipping(tmp_path, preset):
    settings = ["train={steps: 1, clip_norm: 0.001, precision: auto}", "model.dropout=0", "loss.alignment=0"]
    plan = make_plan(make_config(tmp_path, *settings, f"cluster.deepspeed={preset}"))
    network, batches = reference.initial_network(plan), BatchLoader(plan, range(6)).batches(0).values()
    (sum(reference.summed_loss(network, b, 0.1) for b in batches) / sum(b.target_tokens for b in batches)).backward()
    expected = torch.cat([part.grad.flatten() for part in network.module("decoder", "en").parameters()]).norm()
    logged = records(train_plainly(plan.config, 2)[0])[1]
    assert logged["gradient_norm/decoder.en"] == pytest.approx(expected.item(), rel=0.05)


def test_profiling_writes_a_trace(tmp_path):
    events = train_plainly(make_config(tmp_path, "train.profile=true"))[0]
    (trace,) = (event.location for event in events if isinstance(event, Artifact))
    assert "aten::mm" in {entry.get("name") for entry in json.loads(Path(trace).read_text())["traceEvents"]}
