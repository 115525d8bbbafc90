"""What Ray Train runs on each worker."""

import ipaddress
import mmap
import os
import socket
import traceback
import uuid
from datetime import timedelta
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero

from m2scale import storage
from m2scale.errors import RunError, UserError
from m2scale.parallel.plan import Plan
from ray_jobs.runtime.mailbox import Reporter


class _RendezvousBackend(Backend):
    """Leaves the rendezvous to the workers, since Ray's Torch backend opens its port on every interface."""

    share_cuda_visible_devices = True  # NCCL needs to see its neighbours' GPUs


class RendezvousConfig(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _RendezvousBackend


def run_worker(job: dict[str, Any]) -> None:
    reporter = Reporter(job["mailbox"], ray.train.get_context().get_world_rank())
    try:
        _train(job["plan"], job["deepspeed"], job["resources"], job["checking"], reporter)
    except (UserError, RunError) as error:
        reporter.heartbeat.error = error
        raise
    except Exception as error:
        cause = traceback.format_exception_only(error)[0].strip()[:500]
        reporter.heartbeat.crash = cause if _has_memory_left() else f"no memory left ({cause})"
        raise
    finally:
        reporter.close()


def _has_memory_left() -> bool:
    """Whether 64 MB can still be mapped. Out of memory, oneDNN says only "could not create a primitive"."""
    try:
        mmap.mmap(-1, 64 << 20).close()
    except (OSError, MemoryError):
        return False
    return True


def _train(
    plan: Plan, deepspeed_settings: dict[str, Any], resources: dict[str, float], checking: bool, reporter: Reporter
) -> None:
    os.environ["DS_ACCELERATOR"] = "cuda" if "GPU" in resources else "cpu"  # read when DeepSpeed is imported
    # Imported here, so that the driver and Ray Train's controller never load them.
    import torch

    from m2scale.parallel.communicator import Communicator
    from m2scale.training.checks import run_checks
    from m2scale.training.loop import train
    from m2scale.training.worker import Worker

    torch.set_num_threads(int(resources["CPU"]))
    context, timeout = ray.train.get_context(), plan.config.cluster.timeout
    rank, size, address = context.get_world_rank(), context.get_world_size(), ray.util.get_node_ip_address()
    device = torch.device("cpu")
    if "GPU" in resources:
        if not torch.cuda.is_available():
            raise UserError(f"Ray gave {reporter.heartbeat} a GPU that PyTorch cannot use. Install a CUDA build there.")
        device = torch.device("cuda", os.environ["CUDA_VISIBLE_DEVICES"].split(",").index(str(ray.get_gpu_ids()[0])))

    comm = Communicator(_rendezvous(address, rank, size, timeout), rank, size, device, timeout)
    reporter.count_collectives = lambda: comm.collective_count
    node = ray.get_runtime_context().get_node_id()
    if checking:
        run_checks(plan, deepspeed_settings, comm, node, reporter)
    else:
        train(Worker(plan, deepspeed_settings, comm, node), reporter)
    comm.all_gather(None)  # nobody leaves while worker 0 is still publishing


def _rendezvous(address: str, rank: int, size: int, timeout: float) -> Any:
    """The store through which the workers find each other."""
    from torch.distributed import FileStore, TCPStore

    if ipaddress.ip_address(address).is_loopback:  # a TCPStore would ask the DNS server for its address's name
        store = FileStore(broadcast_from_rank_zero(f"{storage.cache_folder()}/rendezvous-{uuid.uuid4().hex}"), size)
        store.set_timeout(timedelta(seconds=timeout))
        return store
    listener = socket.create_server((address, 0)) if rank == 0 else None
    host, port = broadcast_from_rank_zero(listener.getsockname() if listener else None)
    descriptor = listener.detach() if listener else None
    return TCPStore(host, port, size, rank == 0, timedelta(seconds=timeout), master_listen_fd=descriptor)
