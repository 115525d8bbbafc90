"""Keeps the private Rays of one machine on different GPUs. Each would otherwise begin with GPU 0."""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from m2scale import storage
from m2scale.errors import UserError

log = logging.getLogger(__name__)

VISIBLE = "CUDA_VISIBLE_DEVICES"


def may_have_gpus() -> bool:
    """Whether this machine has a GPU driver whose devices are not hidden. It spares loading PyTorch."""
    return os.environ.get(VISIBLE) not in ("", "-1") and any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))


def local_gpus() -> list[str]:
    if not may_have_gpus():
        return []
    import torch

    count = torch.cuda.device_count()
    return os.environ[VISIBLE].split(",")[:count] if VISIBLE in os.environ else list(map(str, range(count)))


@contextmanager
def claim_gpus(gpus: list[str], minimum: int, maximum: int, index: int | None = None) -> Iterator[list[str]]:
    """Lock up to `maximum` free GPUs, or the one at `index`. Busy ones are shared to make up `minimum`."""
    if index is not None and index >= len(gpus):
        raise UserError(f"This machine has {len(gpus)} GPUs, so 'cuda:{index}' is not there.")
    with ExitStack() as locks:
        free, gpus = list[str](), gpus if index is None else [gpus[index]]
        for gpu in gpus:
            if len(free) < maximum:
                with suppress(BlockingIOError):
                    lock = locks.enter_context((storage.cache_folder() / f"gpu-{gpu.replace('/', '-')}.lock").open("w"))
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    free.append(gpu)
        if shared := [gpu for gpu in gpus if gpu not in free][: max(0, minimum - len(free))]:
            log.warning("Another job is using GPU %s, and this one shares it.", ", ".join(shared))
        yield free + shared
