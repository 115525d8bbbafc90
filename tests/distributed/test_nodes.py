"""Clusters of more than one node, and nodes that must install the project first."""

import os
import re
import subprocess
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

from m2scale.config import load_config
from tests.distributed.test_invariants import EXACT
from tests.support.jobs import BIN, Process, cluster_environment, logged_steps, ray_head
from tests.support.runs import saved_tensors, small_config_file, train_plainly

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
HEAD, NODE = "10.77.0.1", "10.77.0.2"


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


@pytest.fixture
def namespaces():
    """Two hosts with a cable between them, and no other network."""
    if os.geteuid() != 0:
        pytest.skip("network namespaces need root")
    names = {address: f"m2scale-{uuid.uuid4().hex[:8]}" for address in (HEAD, NODE)}
    with ExitStack() as stack:
        for name in names.values():
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
        ip("-n", names[HEAD], "link", "add", "eth0", "type", "veth", "peer", "name", "eth0", "netns", names[NODE])
        for address, name in names.items():
            ip("-n", name, "address", "add", f"{address}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                ip("-n", name, "link", "set", device, "up")
            ip("-n", name, "route", "add", "default", "dev", "eth0")  # Ray finds its own address by the default route
        yield names


def test_training_goes_on_with_fewer_workers_when_a_node_is_lost(namespaces, tmp_path):
    """The commands are those of docs/cluster.md."""
    config = small_config_file(tmp_path / "project")
    settings = [*EXACT, "train.learning_rate=0.01", "train.steps=100", "train.checkpoint_every=10"]
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        environment = cluster_environment(home) | {
            "GLOO_SOCKET_IFNAME": "eth0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        }

        def ray(address, *arguments, prefix=()):
            command = ["ip", "netns", "exec", namespaces[address], *prefix, BIN / "ray", *arguments]
            return stack.enter_context(Process(*command, env=environment, cwd=tmp_path / "project"))

        def submit(run_dir, *more):
            outputs = [f"run_dir={run_dir}", f"tracking.uri=sqlite:///{tmp_path}/mlflow.db"]
            entry = [
                "python",
                "-m",
                "ray_jobs.train",
                "config.yaml",
                *outputs,
                "cluster.workers=2",
                "cluster.min_workers=1",
            ]
            return ray(
                HEAD, "job", "submit", "--address=http://127.0.0.1:8265", "--working-dir", ".", "--", *entry, *more
            )

        size = ["--block", "--num-cpus=1", "--object-store-memory=200000000"]
        head = ray(HEAD, "start", "--head", "--port=6379", f"--temp-dir={home}", *size)
        head.wait_for(lambda: "Ray runtime started" in head.stdout)
        (tmp_path / "unshared").mkdir()
        own_disk = ["sh", "-c", f'mount -t tmpfs tmpfs {tmp_path}/unshared && exec "$@"', "--"]
        node = ray(NODE, "start", f"--address={HEAD}:6379", *size, prefix=own_disk)
        node.wait_for(lambda: "Ray runtime started" in node.stdout)

        refused = submit(tmp_path / "unshared/run", "tracking.experiment=refused").finish(1)
        assert f"The node {NODE} cannot use {tmp_path}/unshared/run" in refused

        job = submit(tmp_path / "run", *settings)
        job.wait_for_checkpoint(tmp_path / "run")
        assert len(node.workers()) == 1
        ip("-n", namespaces[NODE], "link", "set", "eth0", "down")
        node.kill()
        output = job.finish()

    assert f"on {NODE})" in output
    assert "room for only 1 workers" in output
    assert logged_steps(f"sqlite:///{tmp_path}/mlflow.db") == ("FINISHED", list(range(1, 101)))
    undisturbed = load_config(config, settings)
    train_plainly(undisturbed, 2)
    torch.testing.assert_close(saved_tensors(tmp_path / "run"), saved_tensors(undisturbed.run_dir), rtol=0, atol=1e-4)


def test_a_job_that_began_with_fewer_workers_grows_when_there_is_room(tmp_path):
    hold = "import os, ray, time; ray.get(ray.util.placement_group([{'CPU': 1}]).ready()); print('held')\n"
    hold += f"while not os.path.exists('{tmp_path}/free'): time.sleep(0.1)"
    settings = ["cluster.workers=2", "cluster.min_workers=1", "train.steps=600", "train.checkpoint_every=20"]
    with ray_head("--num-cpus=2") as ray_job, ray_job("submit", "--", "python", "-uc", hold) as other:
        other.wait_for(lambda: "held\n" in other.stdout)
        with ray_job("submit", "--", "python", "-m", "ray_jobs.train", small_config_file(tmp_path), *settings) as job:
            job.wait_for_checkpoint(tmp_path / "run")
            (tmp_path / "free").touch()
            assert re.findall(r"Starting (\d) workers", job.finish()) == ["1", "2"]
    assert logged_steps(f"sqlite:///{tmp_path}/mlflow.db") == ("FINISHED", list(range(1, 601)))


def test_the_runtime_environment_installs_the_project(tmp_path, monkeypatch):
    # Ray builds on a copy of this environment, which has the dependencies, so no package index is needed.
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_NO_BUILD_ISOLATION", "0")
    config, submit = (
        small_config_file(tmp_path),
        ["submit", "--runtime-env", "deploy/runtime_env.yaml", "--working-dir", "."],
    )
    with ray_head("--num-cpus=2") as ray_job:
        where = ray_job(
            *submit, "--", "python", "-I", "-c", "import m2scale; print(m2scale.__file__)", cwd=ROOT
        ).finish()
        assert "/virtualenv/lib/" in where
        assert (
            "Trained for 6 steps" in ray_job(*submit, "--", "python", "-m", "ray_jobs.train", config, cwd=ROOT).finish()
        )
