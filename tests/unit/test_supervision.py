"""Who is blamed for a failure, which GPUs a job takes, and a Ray that does not start."""

import os
import re
import sys
from unittest.mock import Mock

import pytest

from m2scale.config.schema import Cluster
from m2scale.errors import RunError, UserError
from ray_jobs.runtime.gpus import claim_gpus
from ray_jobs.runtime.heartbeat import Heartbeat
from ray_jobs.runtime.ranks import Location, in_rank_order, visible_gpus
from ray_jobs.runtime.root_cause import root_cause
from ray_jobs.runtime.session import Session


def heartbeat(rank, received=100.0, **state):
    return Heartbeat(rank, "node", 10 + rank, received=received, advanced=received, **state)


@pytest.mark.parametrize(
    ("heartbeats", "reported", "cause"),
    [
        (
            [heartbeat(0, crash="gloo: connection reset", done=True), heartbeat(1, 95)],
            {},
            "worker 1 .* stopped answering",
        ),
        ([heartbeat(0, crash="NCCL error: unhandled", done=True), heartbeat(1)], {}, "worker 0 .* failed with NCCL"),
        ([heartbeat(0), heartbeat(1)], {1: "the node was running low on memory"}, "worker 1 .* ran out of memory"),
        (
            [heartbeat(0, crash="gloo: reset", done=True), heartbeat(1, 99, crash="KeyError", done=True)],
            {},
            "1 .* KeyError",
        ),
        (
            [heartbeat(0, collective_count=9, crash="Timed out", done=True), heartbeat(1, collective_count=8)],
            {},
            "worker 1 .* hung",
        ),
        ([heartbeat(0, 30), heartbeat(1)], {}, "worker 0 .* hung"),
        ([heartbeat(0, crash="gloo: reset", done=True), heartbeat(1)], {1: "The actor died"}, "worker 1 .* died"),
    ],
)
def test_the_worker_that_failed_first_is_named(heartbeats, reported, cause):
    assert re.search(cause, root_cause(heartbeats, reported, timeout=60, now=101).text)


def test_the_workers_of_a_node_are_neighbours_and_see_its_reserved_gpus():
    placed = [("b", "3"), ("a", "10"), ("b", "GPU-7f"), ("a", "2"), ("c", "")]
    locations = [Location("10.0.0.1", node, gpu, process) for process, (node, gpu) in enumerate(placed)]
    order = in_rank_order(locations)
    assert order == [3, 1, 0, 2, 4]
    seen = visible_gpus([locations[index] for index in order])
    assert seen == [["2", "10"], ["2", "10"], ["3", "GPU-7f"], ["3", "GPU-7f"], []]


def test_two_jobs_on_one_machine_take_different_gpus(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("M2SCALE_CACHE", str(tmp_path))
    gpus = ["0", "1", "2"]
    with claim_gpus(gpus, 2, 2) as first, claim_gpus(gpus, 1, 1) as second:
        assert (first, second, caplog.messages) == (["0", "1"], ["2"], [])
        with claim_gpus(gpus, 1, 1, index=1) as third:
            assert (third, "shares it" in caplog.text) == (["1"], True)
    with claim_gpus(gpus, 1, 1) as later:
        assert later == ["0"]


def test_one_named_gpu_is_refused_for_several_workers():
    assert Session(Cluster()).use_device("cuda:1") == "cuda"
    with pytest.raises(UserError, match="names one GPU"):
        Session(Cluster(workers=2)).use_device("cuda:1")


@pytest.mark.integration
def test_a_ray_that_is_slow_to_start_gives_advice(monkeypatch):
    ray = Mock(**{"init.side_effect": Exception("The current node timed out during startup.")})
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(os, "sched_setscheduler", Mock())
    with pytest.raises(RunError, match=r"run the command again.*timed out"), Session(Cluster(device="cpu")) as session:
        session.start()
