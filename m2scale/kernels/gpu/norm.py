"""layer_norm(residual + dropout(x)), for one layer or for the same layer of all groups."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd import Function
from triton.language import tensor as Block

from m2scale.kernels.gpu.dropout import Mask, draw_mask, dropped
from m2scale.kernels.gpu.groups import TILE_ROWS, Groups, Weights
from m2scale.kernels.gpu.launch import TILE_VALUES, ceil_div, launch, power_of_two

_ROWS = 32  # of one program


@triton.jit(do_not_specialize=["rows", "seed", "keep"])
def _add_norm(
    x: Block, residual: Block, weight: Block, bias: Block, addresses: Block, tiles: Block, out: Block, normed: Block,
    inverses: Block, rows: tl.int32, width: tl.int32, rate: tl.float32, seed: tl.int32, keep: tl.int32,
    ROWS: tl.constexpr, TILE: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    start, column = tl.program_id(0) * ROWS, tl.arange(0, COLUMNS)
    if tiles is not None:
        tile = tiles + 3 * tl.program_id(0)
        own, start, rows = addresses + 4 * tl.load(tile), tl.load(tile + 1) + tl.program_id(1) * ROWS, tl.load(tile + 2)
        weight, bias = tl.multiple_of(tl.load(own).to(x.dtype), 16), tl.multiple_of(tl.load(own + 1).to(x.dtype), 16)
    scale = tl.load(weight + column, column < width, 0.0).to(tl.float32)
    shift = tl.load(bias + column, column < width, 0.0).to(tl.float32)
    for first in range(0, ROWS, TILE):
        row = start + first + tl.arange(0, TILE)
        at = row.to(tl.int64)[:, None] * width + column[None, :]
        inside = (row < rows)[:, None] & (column < width)[None, :]
        y, skipping = tl.load(x + at, inside, 0.0).to(tl.float32), tl.load(residual + at, inside, 0.0).to(tl.float32)
        y = dropped(y, row[:, None], column[None, :], rate, seed) + skipping
        y = tl.where(inside, y - (tl.sum(y, 1) / width)[:, None], 0.0)
        inverse = tl.rsqrt(tl.sum(y * y, 1) / width + 1e-5)
        y *= inverse[:, None]
        tl.store(out + at, y * scale[None, :] + shift[None, :], inside)
        if keep:
            tl.store(normed + at, y, inside)
            tl.store(inverses + row, inverse, row < rows)


@triton.jit(do_not_specialize=["rows", "seed", "learns"])
def _add_norm_backward(
    grad: Block, normed: Block, inverses: Block, weight: Block, partial: Block, addresses: Block, tiles: Block,
    grad_x: Block, grad_residual: Block, rows: tl.int32, width: tl.int32, rate: tl.float32, seed: tl.int32,
    learns: tl.int32, ROWS: tl.constexpr, TILE: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Groups add to their parameters' gradients. One layer leaves `partial` sums instead, so its results repeat."""
    start, column = tl.program_id(0) * ROWS, tl.arange(0, COLUMNS)
    if tiles is not None:
        tile = tiles + 3 * tl.program_id(0)
        own, start, rows = addresses + 4 * tl.load(tile), tl.load(tile + 1) + tl.program_id(1) * ROWS, tl.load(tile + 2)
        weight = tl.multiple_of(tl.load(own).to(grad.dtype), 16)
    scale = tl.load(weight + column, column < width, 0.0).to(tl.float32)
    for_scale, for_shift = tl.zeros((TILE, COLUMNS), tl.float32), tl.zeros((TILE, COLUMNS), tl.float32)
    for first in range(0, ROWS, TILE):
        row = start + first + tl.arange(0, TILE)
        at = row.to(tl.int64)[:, None] * width + column[None, :]
        inside = (row < rows)[:, None] & (column < width)[None, :]
        g, y = tl.load(grad + at, inside, 0.0).to(tl.float32), tl.load(normed + at, inside, 0.0).to(tl.float32)
        inverse = tl.load(inverses + row[:, None], (row < rows)[:, None], 0.0)
        for_scale += g * y
        for_shift += g
        g *= scale[None, :]
        g = (g - (tl.sum(g, 1)[:, None] + y * tl.sum(g * y, 1)[:, None]) / width) * inverse
        tl.store(grad_residual + at, g, inside)
        tl.store(grad_x + at, dropped(g, row[:, None], column[None, :], rate, seed), inside)
    if tiles is None:
        sums = partial + tl.program_id(0).to(tl.int64) * 2 * width + column
        tl.store(sums, tl.sum(for_scale, 0), column < width)
        tl.store(sums + width, tl.sum(for_shift, 0), column < width)
    elif learns:
        tl.atomic_add(tl.load(own + 2).to(inverses.dtype) + column, tl.sum(for_scale, 0), column < width, sem="relaxed")
        tl.atomic_add(tl.load(own + 3).to(inverses.dtype) + column, tl.sum(for_shift, 0), column < width, sem="relaxed")


class Kept(NamedTuple):
    """What the backward pass needs."""

    normed: Tensor
    inverses: Tensor  # [rows]: one over the standard deviation


def grouped_add_norm(
    x: Tensor, residual: Tensor, norm: Weights, groups: Groups, mask: Mask, keep: bool
) -> tuple[Tensor, Kept]:
    return _forward(_grouped_grid(groups), x, residual, (None, None, norm.addresses, groups.tiles()), mask, keep)


def grouped_add_norm_backward(
    grad: Tensor, kept: Kept, norm: Weights, groups: Groups, mask: Mask, learns: bool
) -> tuple[Tensor, Tensor]:
    """The gradients of x and of the residual."""
    return _backward(_grouped_grid(groups), grad, kept, (None, None, norm.addresses, groups.tiles()), mask, learns)


class _AddNorm(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, rate: float) -> Tensor:
        ctx.grid, ctx.mask, keep = (ceil_div(len(x), _ROWS),), draw_mask(rate), any(ctx.needs_input_grad)
        out, kept = _forward(
            ctx.grid, x.contiguous(), residual.contiguous(), (weight, bias, None, None), ctx.mask, keep
        )
        ctx.save_for_backward(weight, *kept)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (weight, *kept), partial = ctx.saved_tensors, grad.new_empty(*ctx.grid, 2, grad.shape[1], dtype=torch.float32)
        grads = _backward(ctx.grid, grad.contiguous(), Kept(*kept), (weight, partial, None, None), ctx.mask, True)
        return *grads, *partial.sum(0).to(grad.dtype), None


def add_norm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, rate: float) -> Tensor:
    return _AddNorm.apply(x, residual, weight, bias, rate)


def _forward(
    grid: tuple[int, ...], x: Tensor, residual: Tensor, layer: tuple[Tensor | None, ...], mask: Mask, keep: bool
) -> tuple[Tensor, Kept]:
    out = torch.empty_like(x)
    kept = Kept(torch.empty_like(x) if keep else out, x.new_empty(x.shape[0], dtype=torch.float32))
    launch(_add_norm, grid, x, residual, *layer, out, *kept, *x.shape, *mask, int(keep), **_tiling(x.shape[1]))
    return out, kept


def _backward(
    grid: tuple[int, ...], grad: Tensor, kept: Kept, layer: tuple[Tensor | None, ...], mask: Mask, learns: bool
) -> tuple[Tensor, Tensor]:
    grads, tiling = (torch.empty_like(grad), torch.empty_like(grad)), _tiling(grad.shape[1])
    launch(_add_norm_backward, grid, grad, *kept, *layer, *grads, *grad.shape, *mask, int(learns), **tiling)
    return grads


def _grouped_grid(groups: Groups) -> tuple[int, int]:
    return groups.tiles().shape[0], TILE_ROWS // _ROWS


def _tiling(width: int) -> dict[str, int]:
    columns = power_of_two(width)
    return {"ROWS": _ROWS, "TILE": min(max(1, TILE_VALUES // columns), _ROWS), "COLUMNS": columns}
