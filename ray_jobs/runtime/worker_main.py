"""The Ray actor of each worker."""

import gc
import inspect
import ipaddress
import mmap
import os
import pickle
import socket
import threading
import traceback
import uuid
from collections import deque
from datetime import timedelta
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple

import ray

from m2scale import storage
from m2scale.errors import RunError, UserError
from m2scale.training.events import Event
from ray_jobs.runtime.gpus import VISIBLE
from ray_jobs.runtime.heartbeat import Heartbeat
from ray_jobs.runtime.ranks import Location

if TYPE_CHECKING:
    from m2scale.parallel.communicator import Communicator
    from m2scale.parallel.plan import Plan

POLL_SECONDS = 1.0

Rendezvous = str | tuple[str, int]  # a file, or rank 0's address and port


class Assignment(NamedTuple):
    """A worker's part in its group."""

    rank: int
    size: int
    threads: int
    visible_gpus: list[str]
    rendezvous: Rendezvous


class Work(NamedTuple):
    plan: "Plan"
    deepspeed_settings: dict[str, Any]
    checking: bool = False


class TrainingWorker:
    """It trains on a thread of its own, and is that thread's Monitor. The actor's thread answers the driver."""

    def __init__(self) -> None:
        gpu, node_id = "".join(map(str, ray.get_gpu_ids())), ray.get_runtime_context().get_node_id()
        self._location = Location(ray.util.get_node_ip_address(), node_id, gpu, os.getpid())
        self._work, self._events, self._ended = SimpleQueue[bytes](), deque[Event](), threading.Event()
        self._comm: Communicator | None = None
        self._listener: int | None = None
        self._stop = False

    def location(self) -> Location:
        return self._location

    def open_rendezvous(self) -> Rendezvous:
        """On rank 0: the place at which the workers will find each other. It listens on the node's address only."""
        if ipaddress.ip_address(self._location.address).is_loopback:  # a TCPStore would ask the DNS server for its name
            return f"{storage.cache_folder()}/rendezvous-{uuid.uuid4().hex}"
        listener = socket.create_server((self._location.address, 0))
        address, self._listener = listener.getsockname(), listener.detach()
        return address

    def start(self, assignment: Assignment) -> None:
        """Load PyTorch and DeepSpeed in the background, and then wait for work."""
        self._heartbeat = Heartbeat(assignment.rank, self._location.address, self._location.process)
        os.environ["DS_ACCELERATOR"] = "cuda" if self._location.gpu else "cpu"  # read when DeepSpeed is imported
        if self._location.gpu:
            os.environ[VISIBLE] = ",".join(assignment.visible_gpus)
        threading.Thread(target=self._run, args=(assignment,), daemon=True).start()

    def submit(self, work: bytes) -> None:
        """Take a pickled `Work`. Unpickling it here would import modules that the other thread is importing."""
        self._work.put(work)

    def poll(self, stop: bool) -> tuple[Heartbeat, list[Event]]:
        """The status and the new events, after a second or as soon as the work ends."""
        self._stop = stop
        self._heartbeat.done = self._ended.wait(POLL_SECONDS)
        self._heartbeat.collective_count = self._comm.collective_count if self._comm else 0
        return self._heartbeat, [self._events.popleft() for _ in range(len(self._events))]

    def report(self, event: Event) -> None:
        self._events.append(event)

    def stop_requested(self) -> bool:
        return self._stop

    def _run(self, assignment: Assignment) -> None:
        try:
            self._train(assignment)
        except (UserError, RunError) as error:
            self._heartbeat.error = error
        except BaseException as error:  # some libraries call sys.exit
            cause = traceback.format_exception_only(error)[0].strip()[:500]
            self._heartbeat.crash = cause if _has_memory_left() else f"no memory left ({cause})"
            traceback.print_exc()  # into Ray's log of this worker
        finally:
            self._ended.set()

    def _train(self, assignment: Assignment) -> None:
        gc.disable()  # the imports make a million objects that live for good
        import torch

        device = torch.device("cpu")
        if self._location.gpu:
            if not torch.cuda.is_available():
                raise UserError(
                    f"Ray gave {self._heartbeat} a GPU that PyTorch cannot use. Install a CUDA build there."
                )
            device = torch.device("cuda", assignment.visible_gpus.index(self._location.gpu))
        from m2scale.parallel.communicator import Communicator
        from m2scale.training.loop import train
        from m2scale.training.worker import Worker

        gc.freeze()
        gc.enable()
        _keep_dynamo_unloaded()
        torch.set_num_threads(assignment.threads)

        plan, settings, checking = pickle.loads(self._work.get())
        timeout, node = plan.config.cluster.timeout, self._location.node_id
        self._comm = Communicator(self._store(assignment, timeout), assignment.rank, assignment.size, device, timeout)
        if checking:
            from m2scale.training.checks import run_checks

            run_checks(plan, settings, self._comm, node, self)
        else:
            train(Worker(plan, settings, self._comm, node), self)
        self._comm.all_gather(None)  # nobody leaves while worker 0 is still publishing

    def _store(self, assignment: Assignment, seconds: float) -> Any:
        from torch.distributed import FileStore, TCPStore

        size, timeout = assignment.size, timedelta(seconds=seconds)
        if isinstance(assignment.rendezvous, str):
            store = FileStore(assignment.rendezvous, size)
            store.set_timeout(timeout)
            return store
        return TCPStore(*assignment.rendezvous, size, assignment.rank == 0, timeout, master_listen_fd=self._listener)


def _keep_dynamo_unloaded() -> None:
    """PyTorch hides two optimizer methods from torch.compile, and for that imports its compiler, in two seconds."""
    from torch.optim import Optimizer

    for name in ("add_param_group", "zero_grad"):
        setattr(Optimizer, name, inspect.unwrap(getattr(Optimizer, name)))


def _has_memory_left() -> bool:
    """Whether 64 MB can still be mapped. Out of memory, oneDNN says only "could not create a primitive"."""
    try:
        mmap.mmap(-1, 64 << 20).close()
    except (OSError, MemoryError):
        return False
    return True
