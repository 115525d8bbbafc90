"""Tuned operations on packed tokens: in plain PyTorch (portable.py), in C++ for CPUs (native.py), and for GPUs."""

from typing import Any

import torch

from m2scale.kernels import compiler, native, portable
from m2scale.kernels.gpu.trials import gpu_kernels


def kernels_for(x: torch.Tensor, heads: int = 1) -> Any:
    """The fastest kernels that can take `x`, a [rows, width] matrix split into `heads`."""
    return portable if x.is_cpu and x.shape[1] % (heads * native.LANES) else kernels_for_logits(x)


def kernels_for_logits(x: torch.Tensor) -> Any:
    """The kernels over a vocabulary take any width."""
    if not x.is_cpu:
        return gpu_kernels(x.device, x.dtype)
    return native if x.dtype in (torch.float32, torch.bfloat16) and compiler.library() else portable
