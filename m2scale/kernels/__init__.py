"""Tuned operations on packed tokens. Each exists in PyTorch (portable.py) and in C++ for CPUs (native.py)."""

from types import ModuleType

import torch

from m2scale.kernels import compiler, native, portable


def kernels_for(x: torch.Tensor, heads: int = 1) -> ModuleType:
    """The fastest kernels that can take `x`, a [rows, width] matrix split into `heads`."""
    return kernels_for_logits(x) if x.shape[1] % (heads * native.LANES) == 0 else portable


def kernels_for_logits(x: torch.Tensor) -> ModuleType:
    """The kernels over a vocabulary take any width."""
    return native if x.is_cpu and x.dtype in (torch.float32, torch.bfloat16) and compiler.library() else portable
