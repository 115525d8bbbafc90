"""The real command, a real Ray head and real servers, as processes on loopback."""

import itertools
import json
import os
import secrets
import socket
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from m2scale.artifacts.checkpoint import Checkpoints

BIN = Path(sys.executable).parent
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", "GLOO_SOCKET_IFNAME": "lo"}
# Above Ray's worker ports, and below those that the kernel may hand to another process before our server starts.
_PORTS = itertools.count(20_000 + os.getpid() % 100 * 100)
PRINT_NICENESS = """
import os
from m2scale.config.schema import Cluster
from ray_jobs.runtime.session import Session

with Session(Cluster()) as session:
    print("niceness gained:", session.run_tasks([lambda: os.nice(0)])[0] - os.nice(0))
"""


def free_port():
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def wait_until(condition, seconds=240, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(pause)
    return result


def answers(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
        return True
    return False


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Process:
    """A process that this test started, with all that it starts in turn."""

    def __init__(self, *command, **options):
        self._out, self._err = tempfile.NamedTemporaryFile(), tempfile.NamedTemporaryFile()  # noqa: SIM115
        arguments = [str(argument) for argument in command]
        self.popen = psutil.Popen(arguments, stdout=self._out, stderr=self._err, start_new_session=True, **options)
        self.seen = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def stdout(self):
        return Path(self._out.name).read_text()

    @property
    def stderr(self):
        return Path(self._err.name).read_text()

    def descendants(self):
        with suppress(psutil.NoSuchProcess):
            self.seen.update(self.popen.children(recursive=True))
        return [process for process in self.seen if alive(process)]

    def workers(self):
        found = []
        for process in self.descendants():
            with suppress(psutil.NoSuchProcess):
                if "ray::TrainingWorker" in " ".join(process.cmdline()):
                    found.append(process)
        return sorted(found, key=lambda process: process.pid)

    def wait_for(self, condition):
        def met():
            result = condition()
            assert result or self.popen.poll() is None, self.stderr + self.stdout
            return result

        return wait_until(met)

    def wait_for_checkpoint(self, run_dir, past=0):
        return self.wait_for(lambda: next((step for step in Checkpoints(str(run_dir)).steps() if step > past), 0))

    def finish(self, status=0, seconds=600):
        assert self.popen.wait(seconds) == status, self.stderr + self.stdout
        return self.stdout

    def kill(self):
        for process in [*self.descendants(), self.popen]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.popen.wait()


def m2scale(*arguments, **options):
    return Process(BIN / "m2scale", *arguments, **options)


def last_json(text):
    return json.loads([line for line in text.splitlines() if line.startswith("{")][-1])


def cluster_environment(home):
    """With a cluster config in its home folder, Ray does not ask cloud metadata addresses where it is."""
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return (
        os.environ
        | LOOPBACK
        | {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "HOME": str(home),
            "PATH": f"{BIN}:{os.environ['PATH']}",
        }
    )


@contextmanager
def ray_head(*options):
    """Yields a function that runs `ray job submit` against a new head."""
    with tempfile.TemporaryDirectory() as home:
        environment, port = cluster_environment(home), free_port()
        ports = [f"--port={free_port()}", f"--dashboard-port={port}", f"--dashboard-agent-listen-port={free_port()}"]
        start = [BIN / "ray", "start", "--head", "--block", "--node-ip-address=127.0.0.1", f"--temp-dir={home}", *ports]
        with Process(*start, "--object-store-memory=200000000", *options, env=environment) as head:
            head.wait_for(lambda: "Ray runtime started" in head.stdout and answers(port))

            def ray_job(verb, *arguments, cwd=None):
                return Process(
                    BIN / "ray", "job", verb, f"--address=http://127.0.0.1:{port}", *arguments, cwd=cwd, env=environment
                )

            yield ray_job


def logged_steps(uri, experiment="m2scale"):
    """The status and the loss curve's steps of the experiment's only run."""
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    (run,) = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return run.info.status, sorted(point.step for point in client.get_metric_history(run.info.run_id, "loss"))
