"""The normalisation and rotation of queries and keys. portable.norm_rotate defines it."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd import Function
from triton.language import tensor as Block

from m2scale.kernels.gpu.launch import TILE_VALUES, ceil_div, launch, power_of_two
from m2scale.kernels.portable import QK_NORM_EPSILON


class NormRotation(NamedTuple):
    columns: int  # of a row, which change
    head_width: int
    gain: float
    rotations: Tensor | None


@triton.jit
def _rotated(values: Block, turns: Block, DIRECTION: tl.constexpr) -> Block:
    """Turns each pair of neighbours by the cosine and sine in the same place of `turns`, or with -1 turns it back."""
    first, second = tl.split(tl.reshape(values, (values.shape[0], values.shape[1] // 2, 2)))
    cosine, sine = tl.split(tl.reshape(turns, (values.shape[0], values.shape[1] // 2, 2)))
    sine *= DIRECTION
    return tl.reshape(tl.join(first * cosine - second * sine, second * cosine + first * sine), values.shape)


@triton.jit(do_not_specialize=["rows", "period"])
def _norm_rotate(
    x: Block, normed: Block, scales: Block, rotations: Block, rows: tl.int32, width: tl.int32, period: tl.int32,
    gain: tl.float32, epsilon: tl.float32, HEADS: tl.constexpr, HEAD: tl.constexpr, COLUMNS: tl.constexpr,
    ITEMS: tl.constexpr,
) -> None:  # fmt: skip
    """Changes some heads of x in place. Given the forward pass's result, `normed`, x is a gradient and goes back."""
    item, within = tl.program_id(0) * ITEMS + tl.arange(0, ITEMS)[:, None], tl.arange(0, COLUMNS)[None, :]
    row = item // HEADS
    at, inside = row.to(tl.int64) * width + item % HEADS * HEAD + within, (row < rows) & (within < HEAD)
    y = tl.load(x + at, inside, 0.0).to(tl.float32)
    if normed is None:
        scale = tl.where(gain > 0, gain * tl.rsqrt(tl.sum(y * y, 1, keep_dims=True) / HEAD + epsilon), 1.0)
        tl.store(scales + item, scale, row < rows)
    else:
        result, scale = tl.load(normed + at, inside, 0.0).to(tl.float32), tl.load(scales + item, row < rows, 0.0)
        y -= result * tl.sum(y * result, 1, keep_dims=True) * tl.where(gain > 0, 1 / (HEAD * gain * gain + 1e-30), 0.0)
    if rotations is not None:
        y = _rotated(y, tl.load(rotations + row % period * HEAD + within, inside, 0.0), 1 if normed is None else -1)
    tl.store(x + at, y * scale, inside)


def norm_rotate_(x: Tensor, how: NormRotation) -> Tensor:
    """In place. Returns each head's scale, for the backward pass."""
    scales = x.new_empty(x.shape[0], how.columns // how.head_width, dtype=torch.float32)
    _run(x, None, scales, how)
    return scales


def norm_rotate_backward_(grad: Tensor, normed: Tensor, scales: Tensor, how: NormRotation) -> None:
    _run(grad, normed, scales, how)


def _run(x: Tensor, normed: Tensor | None, scales: Tensor, how: NormRotation) -> None:
    columns, period = power_of_two(how.head_width), 0 if how.rotations is None else how.rotations.shape[0]
    items = max(1, TILE_VALUES // columns)
    tiling = {"HEADS": scales.shape[1], "HEAD": how.head_width, "COLUMNS": columns, "ITEMS": items}
    numbers = *x.shape, period, float(how.gain), QK_NORM_EPSILON
    launch(_norm_rotate, (ceil_div(scales.numel(), items),), x, normed, scales, how.rotations, *numbers, **tiling)


class _NormRotate(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, how: NormRotation) -> Tensor:
        out, ctx.how = x.clone(memory_format=torch.contiguous_format), how
        ctx.save_for_backward(out, norm_rotate_(out, how))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        grad, (normed, scales) = grad.clone(memory_format=torch.contiguous_format), ctx.saved_tensors
        norm_rotate_backward_(grad, normed, scales, ctx.how)
        return grad, None


def norm_rotate(x: Tensor, columns: int, head_width: int, gain: float, rotations: Tensor | None) -> Tensor:
    return _NormRotate.apply(x, NormRotation(columns, head_width, gain, rotations))
