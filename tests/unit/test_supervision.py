"""Who is blamed for a failure, and which GPUs a job takes."""

import pytest

from m2scale.config.schema import Cluster
from m2scale.errors import UserError
from ray_jobs.runtime.gpus import claimed
from ray_jobs.runtime.session import Session


def test_two_jobs_on_one_machine_take_different_gpus(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("M2SCALE_CACHE", str(tmp_path))
    gpus = ["0", "1", "2"]
    with claimed(gpus, 2, 2) as first, claimed(gpus, 1, 1) as second:
        assert (first, second, caplog.messages) == (["0", "1"], ["2"], [])
        with claimed(gpus, 1, 1, index=1) as third:
            assert (third, "shares it" in caplog.text) == (["1"], True)
    with claimed(gpus, 1, 1) as later:
        assert later == ["0"]


def test_one_named_gpu_is_refused_for_several_workers():
    assert Session(Cluster()).use_device("cuda:1") == "cuda"
    with pytest.raises(UserError, match="names one GPU"):
        Session(Cluster(workers=2)).use_device("cuda:1")
