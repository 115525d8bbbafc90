"""How well the tokens of two sentences match, for every pair in a block. portable.best_matches defines it."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd import Function
from triton.language import tensor as Block

from m2scale.kernels.gpu.launch import ceil_div, launch
from m2scale.kernels.layout import Layout

_TILING = {"TILE": 32, "COLUMNS": 64, "num_warps": 2}


@triton.jit
def _tile(x: Block, row: Block, end: tl.int32, column: Block, width: tl.int32) -> Block:
    inside = (row < end)[:, None] & (column < width)[None, :]
    return tl.load(x + row.to(tl.int64)[:, None] * width + column[None, :], inside, 0.0)


@triton.jit
def _match(
    x: Block, y: Block, x_edges: Block, y_edges: Block, means: Block, choices: Block, width: tl.int32,
    BLOCK: tl.constexpr, TILE: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """One sentence of x against one of y: the row of y that each token chooses, and the mean of their products."""
    sentence, member = tl.program_id(0) // BLOCK, tl.program_id(0) % BLOCK
    partner = sentence // BLOCK * BLOCK + member
    start, end = tl.load(x_edges + sentence), tl.load(x_edges + sentence + 1)
    y_start, y_end = tl.load(y_edges + partner), tl.load(y_edges + partner + 1)
    total = tl.zeros((TILE,), tl.float32)
    for first in range(start, end, TILE):
        row = first + tl.arange(0, TILE)
        best, choice = tl.full((TILE,), -float("inf"), tl.float32), tl.full((TILE,), -1, tl.int32)
        for y_first in range(y_start, y_end, TILE):
            y_row, scores = y_first + tl.arange(0, TILE), tl.zeros((TILE, TILE), tl.float32)
            for left in range(0, width, COLUMNS):
                column = left + tl.arange(0, COLUMNS)
                theirs = tl.trans(_tile(y, y_row, y_end, column, width))
                scores = tl.dot(_tile(x, row, end, column, width), theirs, scores, input_precision="ieee")
            value, index = tl.max(tl.where((y_row < y_end)[None, :], scores, -float("inf")), 1, return_indices=True)
            best, choice = tl.maximum(best, value), tl.where(value > best, y_first + index, choice)
        tl.store(choices + row * BLOCK + member, choice, row < end)
        total += tl.where((row < end) & (choice >= 0), best, 0.0)
    tl.store(means + tl.program_id(0), tl.sum(total, 0) / tl.maximum(end - start, 1))


@triton.jit
def _match_backward(
    grad: Block, y: Block, x_edges: Block, y_edges: Block, x_choices: Block, y_choices: Block, grad_x: Block,
    width: tl.int32, BLOCK: tl.constexpr, TILE: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Some columns of one sentence of x. A token's gradient sums the rows of y that it chose, or that chose it."""
    sentence, column = tl.program_id(0), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    start, end = tl.load(x_edges + sentence), tl.load(x_edges + sentence + 1)
    for first in range(start, end, TILE):
        row, total = first + tl.arange(0, TILE), tl.zeros((TILE, COLUMNS), tl.float32)
        for member in range(BLOCK):
            partner, g = sentence // BLOCK * BLOCK + member, tl.load(grad + sentence * BLOCK + member)
            y_start, y_end = tl.load(y_edges + partner), tl.load(y_edges + partner + 1)
            chosen = tl.load(x_choices + row * BLOCK + member, row < end, -1)
            for y_first in range(y_start, y_end, TILE):
                y_row = y_first + tl.arange(0, TILE)
                choosing = tl.load(y_choices + y_row * BLOCK + sentence % BLOCK, y_row < y_end, -1)
                links = tl.where(chosen[:, None] == y_row[None, :], g / (end - start), 0.0)
                links += tl.where(choosing[None, :] == row[:, None], g / (y_end - y_start), 0.0)
                theirs = _tile(y, y_row, y_end, column, width)
                total = tl.dot(links.to(theirs.dtype), theirs, total, input_precision="ieee")
        inside = (row < end)[:, None] & (column < width)[None, :]
        tl.store(grad_x + row.to(tl.int64)[:, None] * width + column[None, :], total, inside)


class _BestMatches(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, x_edges: Tensor, y_edges: Tensor, block: int) -> Tensor:
        means, choices = [], []
        for sides in ((x, y, x_edges, y_edges), (y, x, y_edges, x_edges)):
            means.append(x.new_empty((len(x_edges) - 1) // block, block, block, dtype=torch.float32))
            choices.append(x.new_empty(len(sides[0]), block, dtype=torch.int32))
            launch(_match, (means[0].numel(),), *sides, means[-1], choices[-1], x.shape[1], BLOCK=block, **_TILING)
        ctx.save_for_backward(y, x_edges, y_edges, *choices)
        return means[0] + means[1].mT

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (y, _, _, x_choices, _), (blocks, block, _) = ctx.saved_tensors, grad.shape
        grad_x, grid = (
            y.new_zeros(len(x_choices), y.shape[1]),
            (blocks * block, ceil_div(y.shape[1], _TILING["COLUMNS"])),
        )
        launch(_match_backward, grid, grad.contiguous(), *ctx.saved_tensors, grad_x, y.shape[1], BLOCK=block, **_TILING)
        return grad_x, None, None, None, None


def best_matches(x: Tensor, y: Tensor, x_layout: Layout, y_layout: Layout, block: int) -> Tensor:
    edges = (layout.bounds(x.device)[0] for layout in (x_layout, y_layout))
    return _BestMatches.apply(x.contiguous(), y.detach().contiguous(), *edges, block)
