"""Every group's token vectors, scaled, with their positions and dropout."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from torch.autograd import Function
from triton.language import tensor as Block

from m2scale.kernels.gpu.dropout import draw_mask, dropped
from m2scale.kernels.gpu.groups import TILE_ROWS, Groups, Weights
from m2scale.kernels.gpu.launch import ceil_div, launch

_COLUMNS = 32


@triton.jit(do_not_specialize=["seed"])
def _embed(
    x: Block, tokens: Block, positions: Block, sinusoids: Block, addresses: Block, tiles: Block, width: tl.int32,
    scale: tl.float32, rate: tl.float32, seed: tl.int32, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Writes one tile of x. Without `sinusoids`, x is a gradient, and is added to the tables'."""
    tile = tiles + 3 * tl.program_id(0)
    own, row = addresses + 4 * tl.load(tile), tl.load(tile + 1) + tl.arange(0, ROWS)[:, None]
    real, column = row < tl.load(tile + 2), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    at, inside = row.to(tl.int64) * width + column, real & (column < width)
    entry = tl.load(tokens + row, real, 0).to(tl.int64) * width + column
    if sinusoids is None:
        grad = dropped(tl.load(x + at, inside, 0.0).to(tl.float32), row, column, rate, seed) * scale
        sums = tl.multiple_of(tl.load(own + 2).to(tl.pointer_type(tl.float32)), 16)
        tl.atomic_add(sums + entry, grad, inside, sem="relaxed")
    else:
        y = tl.load(tl.multiple_of(tl.load(own).to(x.dtype), 16) + entry, inside, 0.0).to(tl.float32) * scale
        y += tl.load(sinusoids + tl.load(positions + row, real, 0) * width + column, inside, 0.0).to(tl.float32)
        tl.store(x + at, dropped(y, row, column, rate, seed), inside)


class _Embed(Function):
    @staticmethod
    def forward(
        ctx: Any,
        anchor: Tensor,
        tokens: Tensor,
        positions: Tensor,
        sinusoids: Tensor,
        tables: Weights,
        groups: Groups,
        rate: float,
    ) -> Tensor:
        width, tiles, ctx.tokens = anchor.shape[1], groups.tiles(), tokens
        ctx.grid = len(tiles), ceil_div(width, _COLUMNS)
        ctx.arguments = tables.addresses, tiles, width, width**0.5, *draw_mask(rate)
        x = anchor.new_empty(len(tokens), width)
        launch(_embed, ctx.grid, x, tokens, positions, sinusoids, *ctx.arguments, ROWS=TILE_ROWS, COLUMNS=_COLUMNS)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, ...]:
        tensors = grad.contiguous(), ctx.tokens, None, None
        launch(_embed, ctx.grid, *tensors, *ctx.arguments, ROWS=TILE_ROWS, COLUMNS=_COLUMNS)
        return (None,) * 7


def embed(
    anchor: Tensor, tokens: Tensor, positions: Tensor, sinusoids: Tensor, tables: Weights, groups: Groups, rate: float
) -> Tensor:
    """`anchor` is any one of the tables. It tells autograd whether they learn."""
    return _Embed.apply(anchor, tokens, positions, sinusoids, tables, groups, rate)
