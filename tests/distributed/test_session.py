"""The private Ray cluster that a command starts for itself."""

import os
import re
import shutil
import sys

import psutil
import pytest

from tests.support.jobs import BIN, PRINT_NICENESS, Process, alive, m2scale, wait_until
from tests.support.runs import small_config_file
from tests.support.trees import snapshot, write_files

_STUCK_WHILE_EXITING = """
import atexit, os, subprocess, sys, time
from m2scale.config.schema import Cluster
from ray_jobs.runtime.session import Session

class Stuck:
    def hang_at_exit(self, marker):
        atexit.register(lambda: (os.mkdir(marker), time.sleep(600)))
        return os.getpid()

shell = subprocess.Popen("sleep 600 & echo $!; exec sleep 600", shell=True, stdout=subprocess.PIPE)
bystander = int(shell.stdout.readline())  # a grandchild, as Ray's workers are
with Session(Cluster()) as session:
    ray = session.start()
    actor = ray.remote(Stuck).remote()
    stuck = ray.get(actor.hang_at_exit.remote(sys.argv[1]))
    actor.__ray_terminate__.remote()
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.05)
print(stuck, bystander, flush=True)
time.sleep(600)
"""


def test_a_process_of_rays_that_hangs_while_exiting_ends_with_the_session(tmp_path):
    with Process(sys.executable, "-c", _STUCK_WHILE_EXITING, tmp_path / "exiting") as job:
        job.wait_for(lambda: job.descendants() and job.stdout.endswith("\n"))
        stuck, bystander = map(int, job.stdout.split())
        wait_until(lambda: stuck not in {process.pid for process in job.descendants()}, seconds=5)
        assert alive(psutil.Process(bystander))


_SEEN_BY_A_WORKER = """
from pathlib import Path
import psutil
from m2scale.config.schema import Cluster
from ray_jobs.runtime.session import Session

with Session(Cluster()) as session:
    print(*session.run_tasks([lambda: (Path.home() / ".mlflow/credentials").read_text()]))
    from ray._private.ray_constants import RAY_ENABLE_UV_RUN_RUNTIME_ENV
    print(RAY_ENABLE_UV_RUN_RUNTIME_ENV)
    print(*{Path(word).name for each in psutil.Process().children() for word in each.cmdline() if word.endswith(".py")})
"""


def test_workers_find_the_users_credentials_and_nothing_uploads_or_asks_the_cloud(tmp_path):
    """Under uv, Ray would upload the current folder. Its dashboard.py would query cloud metadata addresses."""
    write_files(tmp_path, {".mlflow/credentials": "mine"})
    with Process(sys.executable, "-c", _SEEN_BY_A_WORKER, env=os.environ | {"HOME": str(tmp_path)}) as job:
        credentials, uploads, *services = job.finish().split()
    assert (credentials, uploads) == ("mine", "False")
    assert not {"dashboard.py", "monitor.py", "log_monitor.py"} & set(services)
    assert snapshot(tmp_path) == {".mlflow/credentials": b"mine"}


def test_a_ray_that_cannot_start_gives_one_message(tmp_path):
    (tmp_path / "file").touch()
    with m2scale("train", small_config_file(tmp_path), env=os.environ | {"RAY_TMPDIR": f"{tmp_path}/file"}) as job:
        job.finish(1)
        assert job.stderr.splitlines()[-1].startswith("Error: Ray did not start")


def test_a_busy_process_has_no_priority_over_a_worker():
    with Process(sys.executable, "-c", PRINT_NICENESS) as job:
        assert job.finish() == "niceness gained: 0\n"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="it needs strace")
def test_a_local_training_contacts_no_name_server_and_no_other_host(tmp_path):
    trace = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=connect,sendto", "--output", tmp_path / "calls"]
    with Process(*trace, BIN / "m2scale", "train", small_config_file(tmp_path), "cluster.workers=2") as job:
        job.finish()
    calls = [line for line in (tmp_path / "calls").read_text().splitlines() if "AF_INET" in line]
    assert calls
    assert [line for line in calls if "htons(53)" in line or not re.search(r'127\.0\.0\.1"|"::1"', line)] == []
