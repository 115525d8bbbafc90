"""What this machine's CPU and GPU can do."""

import ctypes
import os
import platform
import re
from functools import cache

import torch

from m2scale.cpu_info import cpu_has_fast_bf16, cpu_info
from m2scale.errors import UserError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_info("model name") or platform.machine()


def device_memory(gpu: torch.device) -> int:
    return torch.cuda.get_device_properties(gpu).total_memory


def has_fast_bf16(device: torch.device) -> bool:
    """Without instructions for it, bf16 is emulated, and many times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return cpu_has_fast_bf16()


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise UserError(f"'{name}' is not a device. Use auto, cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"This machine has {torch.cuda.device_count()} GPUs, so '{name}' is not there. Use cpu.")
    require_support(device)
    return device


def require_support(device: torch.device) -> None:
    """Refuses a GPU that is older than any that this build of PyTorch has kernels for. ROCm's names are different."""
    if device.type != "cuda":
        return
    built = [int(found[1]) for name in torch.cuda.get_arch_list() if (found := re.match(r"sm_(\d+)", name))]
    major, minor = torch.cuda.get_device_capability(device)
    if built and 10 * major + minor < min(built):
        raise UserError(
            f"This build of PyTorch cannot run on a {device_name(device)}. Install one for an older CUDA, "
            "with: pip install --force-reinstall torch --index-url https://download.pytorch.org/whl/cu126"
        )


def tune_for(device: torch.device, deterministic: bool = False) -> None:
    keep_freed_memory()
    if device.type == "cuda":
        torch.backends.cuda.enable_cudnn_sdp(False)  # it makes a new plan for every shape, and a search has many
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the system, only to fault its pages in again."""
    trim_threshold, top_pad, mmap_threshold = -1, -2, -3
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 512 << 20)
        libc.mallopt(top_pad, 64 << 20)  # keeps the 64 MB heaps of other threads; a worker trains on one
