"""Linear layers with 8-bit weights, for decoding on CPUs with AVX-512 VNNI."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from m2scale.kernels import compiler

_PANEL = 64  # outputs that the kernel computes together


def available() -> bool:
    library = compiler.library()
    return library is not None and bool(library.m2_has_int8())


class Int8Linear(nn.Module):
    """Stands in for a linear layer on fp32 rows. Each output has its own scale."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.outputs, inputs = weight.shape
        weight = F.pad(weight.detach(), (0, 0, 0, -self.outputs % _PANEL))
        self.scales = weight.abs().amax(1).clamp(min=1e-20) / 127
        integers = (weight / self.scales[:, None]).round().to(torch.int8)
        self.panels = integers.view(-1, _PANEL, inputs // 4, 4).transpose(1, 2).contiguous()
        self.offsets = 128 * integers.sum(1, dtype=torch.int32)
        self.bias = F.pad(bias.detach(), (0, -self.outputs % _PANEL))

    def forward(self, x: Tensor) -> Tensor:
        out = torch.empty(len(x), len(self.scales))
        weights = self.panels, self.offsets, self.scales, self.bias
        compiler.call("int8_linear", x.contiguous(), *weights, out, *x.shape, out.shape[1])
        return out[:, : self.outputs]
