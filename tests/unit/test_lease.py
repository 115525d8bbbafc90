import json
import threading

import pytest

from m2scale.config import schema
from m2scale.errors import RunError, UserError
from m2scale.storage.lease import Lease
from ray_jobs.workflows.job import locked_job
from tests.support.jobs import wait_until


def test_a_live_lock_that_is_read_cut_short_still_holds(tmp_path):
    done = threading.Event()

    def renew():
        for turn in range(10_000):
            (tmp_path / "lock.json").write_text(json.dumps({"holder": "another", "renewed": turn})[:-1])
            if done.wait(0.05):
                return

    threading.Thread(target=renew, daemon=True).start()
    wait_until((tmp_path / "lock.json").exists)
    with pytest.raises(UserError, match="Another job"), Lease(str(tmp_path)):
        pass
    done.set()


def test_any_job_that_loses_its_lock_fails_and_leaves_the_new_one(tmp_path):
    def stalled():
        with locked_job(str(tmp_path), [], schema.Cluster()) as job:
            wait_until(lambda: (tmp_path / "lock.json").write_text('{"holder": "another"}') and job.lease.lost)

    with pytest.raises(RunError, match="took over"):
        stalled()
    assert (tmp_path / "lock.json").exists()
