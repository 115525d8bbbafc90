"""A linear layer that calls oneDNN directly on x86 CPUs.

PyTorch's own first copies the bias into every output row, and in fp32 goes through MKL, which is slow on AMD.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function

from m2scale.kernels.hardware import cpu_flags, has_fast_bf16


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
        return _Affine.apply(x, self.weight, self.bias) if _suits_onednn(x) else super().forward(x)


def _suits_onednn(x: Tensor) -> bool:
    if not (x.is_cpu and "avx2" in cpu_flags() and torch.backends.mkldnn.is_available()):
        return False
    return x.dtype == torch.float32 or (x.dtype == torch.bfloat16 and has_fast_bf16(x.device))
