"""Linear layers for inference on CPUs, whose fp32 or int8 weights are laid out once for the kernels of cpu/gemm.h."""

import ctypes
from ctypes import c_int64, c_void_p

import torch
from torch import Tensor, nn

from m2scale.kernels import compiler
from m2scale.kernels.native import LANES

_PANEL = 64  # the most outputs that any CPU computes together, and the most inputs that it quantises together


def available() -> bool:
    return compiler.inference_library() is not None


def has_int8() -> bool:
    library = compiler.inference_library()
    return library is not None and bool(library.m2_has_int8())


class LinearWeights(ctypes.Structure):
    """The Linear of cpu/gemm.h."""

    _fields_ = (
        *((name, c_void_p) for name in ("panels", "bias", "scales", "sums")),
        *((name, c_int64) for name in ("inputs", "outputs")),
    )


class PackedLinear(nn.Module):
    """Stands in for a linear layer on fp32 rows. A row's result does not depend on the other rows, bit for bit.

    In int8, each output's weights have their own scale, and so has each row. A layer stays in fp32 unless its inputs
    are a multiple of LANES.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, in_int8: bool = False) -> None:
        super().__init__()
        outputs, inputs = weight.shape
        padded_outputs, padded_inputs = (size + -size % _PANEL for size in weight.shape)
        if in_int8 and inputs % LANES == 0:
            panels, columns = torch.empty(padded_outputs, padded_inputs, dtype=torch.int8), 3
        else:
            panels, columns = torch.empty(padded_outputs, inputs), 1
        self._arrays = [panels, *torch.empty(columns, padded_outputs)]
        self.packed = LinearWeights(*(each.data_ptr() for each in self._arrays), inputs=inputs, outputs=outputs)
        dense = (each.float().contiguous() for each in (weight, torch.zeros(outputs) if bias is None else bias))
        compiler.call_inference("pack", self.packed, *dense, torch.get_num_threads())

    def forward(self, x: Tensor) -> Tensor:
        assert (x.dtype, x.shape[-1]) == (torch.float32, self.packed.inputs)
        out = x.new_empty(*x.shape[:-1], self.packed.outputs)
        rows = x.shape[:-1].numel()
        compiler.call_inference("linear", self.packed, x.contiguous(), rows, out, torch.get_num_threads())
        return out
