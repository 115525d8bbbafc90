"""A linear layer that calls oneDNN directly on x86 CPUs.

PyTorch's own first copies the bias into every output row, and in fp32 goes through MKL, which does not use
an AMD CPU's AVX-512. With AVX2 alone the two are equally fast, and MKL compiles nothing for a new shape.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd import Function

from m2scale.cpu_info import cpu_flags, cpu_has_avx512
from m2scale.kernels.hardware import has_fast_bf16

_USUAL_ROWS = 512


class _Affine(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        return grad @ weight if for_x else None, grad.T @ x if for_weight else None, grad.sum(0) if for_bias else None


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        if cpu_has_avx512() and _suits_onednn(x):
            return _Affine.apply(x, self.weight, self.bias)
        return super().forward(x)


class FixedLinear(nn.Module):
    """For decoding. On x86 CPUs its weights are laid out for oneDNN once, and not at every call."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self._packed, self._bias = _suits_onednn(weight), bias.detach()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _USUAL_ROWS) if self._packed else weight

    def forward(self, x: Tensor) -> Tensor:
        if self._packed:
            return torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, "none", [], "")
        return F.linear(x, self._weight, self._bias)


def replace_linears(module: nn.Module, make: Callable[[Tensor, Tensor], nn.Module]) -> None:
    """Each one inside `module` becomes make(weight, bias)."""
    for name, child in module.named_children():
        if isinstance(child, Linear):
            setattr(module, name, make(child.weight, child.bias))
        else:
            replace_linears(child, make)


def _suits_onednn(x: Tensor) -> bool:
    if not (x.is_cpu and "avx2" in cpu_flags() and torch.backends.mkldnn.is_available()):
        return False
    return x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and has_fast_bf16(x.device))
