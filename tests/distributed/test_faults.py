"""Faults, with real processes. Each run must end with the weights of an undisturbed one, and one whole loss curve."""

import functools
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from m2scale.artifacts.checkpoint import Checkpoints
from tests.support.jobs import BIN, Process, alive, answers, free_port, logged_steps, m2scale, wait_until
from tests.support.packs import extend, pack_config_file
from tests.support.runs import make_config, saved_digests, small_config_file, train_plainly

STEPS = 120
SETTINGS = [f"train.steps={STEPS}", "train.checkpoint_every=10", "train.validate_every=40", "cluster.workers=2"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    @functools.cache
    def result(steps):
        config = make_config(tmp_path_factory.mktemp("undisturbed"), *SETTINGS, f"train.steps={steps}")
        train_plainly(config, 2)
        return saved_digests(config.run_dir), Path(config.run_dir, "model/model.json").read_text()

    return result


@pytest.fixture
def train(tmp_path):
    config = small_config_file(tmp_path)
    return lambda *overrides, **options: m2scale("train", config, *SETTINGS, *overrides, **options)


@pytest.fixture
def assert_undisturbed(undisturbed, tmp_path):
    def check(uri=f"sqlite:///{tmp_path}/mlflow.db", steps=STEPS):
        assert (saved_digests(tmp_path / "run"), (tmp_path / "run/model/model.json").read_text()) == undisturbed(steps)
        assert logged_steps(uri) == ("FINISHED", list(range(1, steps + 1)))

    return check


def test_a_killed_worker_a_killed_driver_and_ctrl_c_change_nothing(train, tmp_path, assert_undisturbed):
    run_dir = tmp_path / "run"
    with train() as job:
        job.wait_for_checkpoint(run_dir)
        victim = job.workers()[1]
        victim.kill()
        job.wait_for(lambda: "Restarting" in job.stderr)
        assert f"(process {victim.pid} on 127.0.0.1)" in job.stderr
        with train() as second:
            second.finish(2)
            assert f"Another job, process {job.popen.pid}" in second.stderr
        job.wait_for_checkpoint(run_dir, past=Checkpoints(str(run_dir)).steps()[0])
        job.descendants()
        job.popen.kill()
        wait_until(lambda: not job.workers(), seconds=10)  # none may go on writing without the lock

    with train() as job:
        job.wait_for_checkpoint(run_dir, past=Checkpoints(str(run_dir)).steps()[0])
        job.descendants()
        os.killpg(job.popen.pid, signal.SIGINT)  # as a terminal does
        job.finish(130)
        assert f"Stopped at step {Checkpoints(str(run_dir)).steps()[0]}." in job.stderr
        assert "Traceback" not in job.stderr
        wait_until(lambda: not job.descendants(), seconds=5)

    train().finish()
    assert_undisturbed()


@pytest.mark.needs_kind("ctc")
@pytest.mark.slow
def test_a_decoders_pack_on_two_workers_survives_a_kill(model, tmp_path):
    settings = ["train.checkpoint_every=5", "train.batch_tokens=60", "cluster.workers=2", "model.dropout=0.1"]
    whole = extend(model, tmp_path / "whole", "ctc", 60, *settings, "data.test=[]", workers=2)
    with m2scale("extend", model, pack_config_file(tmp_path, "ctc", 60), *settings, "data.test=[]") as job:
        job.wait_for_checkpoint(tmp_path / "run")
        job.workers()[1].kill()
        job.finish()
        assert "Restarting" in job.stderr
    assert saved_digests(tmp_path / "run") == saved_digests(whole)


@pytest.mark.slow
@pytest.mark.timeout(7200)
def test_a_hundred_kills_of_workers_and_of_the_driver_at_random_moments(train, tmp_path, assert_undisturbed):
    """A kill comes as the workers start, or a random time after they have begun to train or have saved."""
    draw, run_dir = random.Random(1), tmp_path / "run"
    steps, saved = 1500, 0  # enough to outlast the kills: a run makes dozens of steps between two
    settings = [f"train.steps={steps}", "cluster.max_restarts=100"]
    victims = draw.sample(["driver"] * 10 + ["worker"] * 90, 100)
    while victims:
        with train(*settings) as job:
            attempts = 0
            while victims:
                attempts += 1
                job.wait_for(lambda n=attempts: job.stderr.count("Starting 2 workers") == n and len(job.workers()) == 2)
                if draw.random() < 0.3:
                    saved = job.wait_for_checkpoint(run_dir, past=max(Checkpoints(str(run_dir)).steps(), default=0))
                time.sleep(draw.uniform(0, 0.6))
                workers = job.workers()
                if victims.pop() == "driver":
                    job.popen.kill()
                    break
                draw.choice(workers).kill()
                job.wait_for(lambda workers=workers: not any(map(alive, workers)))
    assert 200 < saved < steps
    train(*settings).finish()
    assert_undisturbed(steps=steps)


@pytest.mark.slow
def test_an_error_that_repeats_ends_the_job_with_restarts_left(train, tmp_path):
    (tmp_path / "broken.json").write_text('{"zero_optimization": {"stage": 1, "reduce_scatter": "perhaps"}}')
    with train(f"cluster.deepspeed={tmp_path}/broken.json") as job:
        job.finish(1)
        assert (job.stderr.count("Restarting"), "same error came 3 times" in job.stderr) == (2, True)


@pytest.mark.slow
def test_a_hung_worker_is_named_and_replaced_and_sigterm_saves(train, tmp_path, assert_undisturbed):
    with train("cluster.timeout=30") as job:
        step = job.wait_for_checkpoint(tmp_path / "run")
        victim = job.workers()[0]
        victim.suspend()
        job.wait_for_checkpoint(tmp_path / "run", past=step + 10)
        assert f"(process {victim.pid} on 127.0.0.1) hung for 30 seconds" in job.stderr
        job.popen.terminate()
        job.finish(143)
        wait_until(lambda: not job.descendants(), seconds=5)
    train().finish()
    assert_undisturbed()


@pytest.mark.slow
def test_a_worker_out_of_memory_is_named_and_restarts_have_a_limit(train, tmp_path, assert_undisturbed):
    with train("cluster.max_restarts=1") as job:
        for attempt in range(2):
            job.wait_for(lambda attempt=attempt: job.stderr.count(" on 2 × ") > attempt)
            victim = job.workers()[1]
            victim.rlimit(psutil.RLIMIT_AS, (1 << 20, 1 << 20))
        job.finish(1)
        message = job.stderr.splitlines()[-1]
        assert "cluster.max_restarts" in message
        assert f"process {victim.pid}" in message
        assert "memory" in message.lower()
    train().finish()
    assert_undisturbed()


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk needs root")
def test_a_full_disk_during_a_save_leaves_the_checkpoint_before(train, tmp_path, assert_undisturbed):
    disk = tmp_path / "run/checkpoints"
    disk.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", disk], check=True)
    try:
        with train() as job:
            job.wait_for_checkpoint(tmp_path / "run")
            (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - 600_000))
            job.wait_for(lambda: "Restarting" in job.stderr)
            assert "No space left on device" in job.stderr
            intact = Checkpoints(str(tmp_path / "run")).steps()[0]
            (disk / "ballast").unlink()
            job.finish()
            assert f"Resuming at step {intact}" in job.stderr
        assert_undisturbed()
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_metrics_arrive_after_the_mlflow_server_comes_back(train, tmp_path, assert_undisturbed):
    port = free_port()

    def start_server():
        options = [f"--port={port}", "--workers=1", f"--backend-store-uri=sqlite:///{tmp_path}/server.db"]
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        server = Process(BIN / "mlflow", "server", "--host=127.0.0.1", *options, cwd=tmp_path, env=environment)
        server.wait_for(lambda: answers(port))
        return server

    with start_server() as server, train(f"tracking.uri=http://127.0.0.1:{port}") as job:
        job.wait_for_checkpoint(tmp_path / "run")
        server.kill()
        job.wait_for_checkpoint(tmp_path / "run", past=STEPS - 20)
        job.wait_for(lambda: "MLflow does not answer" in job.stderr)
        with start_server():
            job.finish()
            assert_undisturbed(f"http://127.0.0.1:{port}")
