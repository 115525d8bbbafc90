"""Dropout whose mask is a hash of the seed and the position, so that a backward pass computes it again."""

import random
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from torch.autograd import Function
from triton.language import tensor as Block

from m2scale.kernels.gpu.launch import TILE_VALUES, ceil_div, launch
from m2scale.kernels.portable import draw_seed

Mask = tuple[float, int]  # the rate and the seed
NO_MASK: Mask = 0.0, 0


def draw_mask(rate: float) -> Mask:
    return (float(rate), draw_seed() >> 1) if rate else NO_MASK


def draw_masks(rate: float) -> Iterator[Mask]:
    """Any number of masks from one draw of PyTorch's generator, which is slow to call."""
    if not rate:
        return repeat(NO_MASK)
    seeds = random.Random(draw_seed())
    return ((float(rate), seeds.getrandbits(31)) for _ in repeat(None))


@triton.jit
def _mixed(bits: Block) -> Block:
    """A 32-bit hash whose high bits depend on all of the input's. Philox would take eight times the instructions."""
    bits = (bits ^ (bits >> 16)) * 0x21F0AAAD
    return (bits ^ (bits >> 15)) * 0x735A2D97


@triton.jit
def dropped(values: Block, row: Block, column: Block, rate: tl.float32, seed: tl.int32) -> Block:
    """`values` after dropout. `row` and `column` broadcast to their shape."""
    if rate > 0:
        own = _mixed(_mixed(row.to(tl.uint32)) ^ tl.cast(seed, tl.uint32))
        draws = _mixed(own + column.to(tl.uint32) * 0x61C88647)
        values = tl.where(draws >= tl.cast(rate * 16777216, tl.uint32) << 8, values * (1 / (1 - rate)), 0.0)
    return values


@triton.jit(do_not_specialize=["seed"])
def _relu_dropout(x: Block, out: Block, size: tl.int64, rate: tl.float32, seed: tl.int32, VALUES: tl.constexpr) -> None:
    within = tl.arange(0, VALUES)
    at = tl.program_id(0).to(tl.int64) * VALUES + within
    y = tl.load(x + at, at < size, 0.0).to(tl.float32)
    y = tl.where(y < 0, 0.0, y)  # not a maximum, which would hide a NaN
    tl.store(out + at, dropped(y, tl.program_id(0), within, rate, seed), at < size)


@triton.jit
def _relu_dropout_backward(
    grad: Block, out: Block, grad_x: Block, size: tl.int64, rate: tl.float32, VALUES: tl.constexpr
) -> None:
    at = tl.program_id(0).to(tl.int64) * VALUES + tl.arange(0, VALUES)
    g, y = tl.load(grad + at, at < size, 0.0).to(tl.float32), tl.load(out + at, at < size, 0.0).to(tl.float32)
    tl.store(grad_x + at, tl.where(y > 0, g / (1 - rate), 0.0), at < size)


class _ReluDropout(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float) -> Tensor:
        out, ctx.grid, ctx.rate = x.new_empty(x.shape), (ceil_div(x.numel(), TILE_VALUES),), float(rate)
        launch(_relu_dropout, ctx.grid, x.contiguous(), out, x.numel(), *draw_mask(rate), VALUES=TILE_VALUES)
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        grad_x = grad.new_empty(grad.shape)
        tensors = grad.contiguous(), *ctx.saved_tensors, grad_x
        launch(_relu_dropout_backward, ctx.grid, *tensors, grad.numel(), ctx.rate, VALUES=TILE_VALUES)
        return grad_x, None


def relu_dropout(x: Tensor, rate: float) -> Tensor:
    return _ReluDropout.apply(x, rate)
