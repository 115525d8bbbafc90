"""A linear layer of all groups at once, with the passes around it fused into the products."""

from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor as Block

from m2scale.kernels.gpu.dropout import NO_MASK, Mask, dropped
from m2scale.kernels.gpu.groups import TILE_ROWS, Groups, Weights
from m2scale.kernels.gpu.launch import ceil_div, launch, power_of_two

_PROGRAMS = 400  # that a weight gradient is cut into, about: enough to fill a GPU, with few atomic additions
_LARGE_MATRIX = 1 << 20


@triton.jit(do_not_specialize=["seed"])
def _product(
    x: Block, addresses: Block, tiles: Block, other: Block, out: Block, inputs: tl.int32, outputs: tl.int32,
    rate: tl.float32, seed: tl.int32, BACKWARD: tl.constexpr, RELU: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """One tile of x @ weight.T + bias or, backward, of x @ weight. `other` is a ReLU's output, or else is added."""
    across = tl.cdiv(outputs, COLUMNS)
    tile = tiles + 3 * (tl.program_id(0) // across)
    own, end = addresses + 4 * tl.load(tile), tl.load(tile + 2)
    row, inner = tl.load(tile + 1) + tl.arange(0, ROWS), tl.arange(0, DEPTH)
    column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    left = x + tl.minimum(row, end - 1).to(tl.int64)[:, None] * inputs + inner[None, :]
    right = tl.multiple_of(tl.load(own).to(x.dtype), 16)
    right += inner[:, None] * outputs + column[None, :] if BACKWARD else inner[:, None] + column[None, :] * inputs
    y = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(0, inputs, DEPTH):
        deep = inner < inputs - first
        weight = tl.load(right, deep[:, None] & (column < outputs)[None, :], 0.0)
        y = tl.dot(tl.load(left, deep[None, :], 0.0), weight, y, input_precision="ieee")
        left += DEPTH
        right += DEPTH * outputs if BACKWARD else DEPTH
    at = row.to(tl.int64)[:, None] * outputs + column[None, :]
    inside = (row < end)[:, None] & (column < outputs)[None, :]
    if not BACKWARD:
        y += tl.load(tl.load(own + 1).to(x.dtype) + column, column < outputs, 0.0).to(tl.float32)[None, :]
        if RELU:
            y = dropped(tl.where(y < 0, 0.0, y), row[:, None], column[None, :], rate, seed)
    elif RELU:
        y = tl.where(tl.load(other + at, inside, 0.0) > 0, (y * (1 / (1 - rate))).to(x.dtype.element_ty), 0.0)
    elif other is not None:
        y += tl.load(other + at, inside, 0.0).to(tl.float32)
    tl.store(out + at, y, inside)


@triton.jit
def _weight_gradient(
    grad: Block, x: Block, addresses: Block, tiles: Block, inputs: tl.int32, outputs: tl.int32,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Adds one tile of grad.T @ x, over one piece of a group's rows. One more column of programs sums the bias's."""
    across, tile = tl.cdiv(inputs, COLUMNS) + 1, tiles + 3 * tl.program_id(1)
    own, start, end = addresses + 4 * tl.load(tile), tl.load(tile + 1), tl.load(tile + 2)
    output, token = tl.program_id(0) // across * ROWS + tl.arange(0, ROWS), tl.arange(0, DEPTH)
    left = grad + (start + token).to(tl.int64)[:, None] * outputs + output[None, :]
    if tl.program_id(0) % across == across - 1:
        sums = tl.zeros((DEPTH, ROWS), tl.float32)
        for first in tl.range(start, end, DEPTH, num_stages=3):
            sums += tl.load(left, (token < end - first)[:, None] & (output < outputs)[None, :], 0.0).to(tl.float32)
            left += DEPTH * outputs
        bias = tl.load(own + 3).to(tl.pointer_type(tl.float32))
        tl.atomic_add(bias + output, tl.sum(sums, 0), output < outputs, sem="relaxed")
    else:
        column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
        right = x + (start + token).to(tl.int64)[:, None] * inputs + column[None, :]
        y = tl.zeros((ROWS, COLUMNS), tl.float32)
        for first in range(start, end, DEPTH):
            real = (token < end - first)[:, None]
            g = tl.load(left, real & (output < outputs)[None, :], 0.0)
            y = tl.dot(tl.trans(g), tl.load(right, real & (column < inputs)[None, :], 0.0), y, input_precision="ieee")
            left += DEPTH * outputs
            right += DEPTH * inputs
        weight = tl.multiple_of(tl.load(own + 2).to(tl.pointer_type(tl.float32)), 16)
        inside = (output < outputs)[:, None] & (column < inputs)[None, :]
        tl.atomic_add(weight + output[:, None] * inputs + column[None, :], y, inside, sem="relaxed")


def linear(x: Tensor, layer: Weights, groups: Groups, relu: bool = False, mask: Mask = NO_MASK) -> Tensor:
    """Each group's rows through its own layer. With `relu`, that and dropout follow."""
    return _multiply(x, layer, groups, layer.rows, None, mask, BACKWARD=False, RELU=relu)


def input_gradient(grad: Tensor, layer: Weights, groups: Groups, inputs: int, plus: Tensor | None = None) -> Tensor:
    return _multiply(grad, layer, groups, inputs, plus, NO_MASK, BACKWARD=True, RELU=False)


def gradient_before_relu(grad: Tensor, layer: Weights, groups: Groups, hidden: Tensor, rate: float) -> Tensor:
    """The gradient of a layer's input `hidden`, taken back through the ReLU and dropout that made it."""
    return _multiply(grad, layer, groups, hidden.shape[1], hidden, (float(rate), 0), BACKWARD=True, RELU=True)


def add_weight_gradients(grad: Tensor, x: Tensor, layer: Weights, groups: Groups) -> None:
    inputs, outputs = x.shape[1], grad.shape[1]
    tiling = _tiling(x.device, x.dtype, inputs * outputs)
    down, across = ceil_div(outputs, TILE_ROWS), ceil_div(inputs, tiling["COLUMNS"])
    tiles = groups.tiles(power_of_two(max(2 * TILE_ROWS, x.shape[0] * down * across // _PROGRAMS)))
    grid = down * (across + 1), tiles.shape[0]
    launch(_weight_gradient, grid, grad, x, layer.addresses, tiles, inputs, outputs, **tiling)


def _multiply(
    x: Tensor, layer: Weights, groups: Groups, outputs: int, other: Tensor | None, mask: Mask, **kind: bool
) -> Tensor:
    (rows, inputs), tiles = x.shape, groups.tiles()
    out, tiling = x.new_empty(rows, outputs), _tiling(x.device, x.dtype, inputs * outputs)
    grid = (tiles.shape[0] * ceil_div(outputs, tiling["COLUMNS"]),)
    launch(_product, grid, x, layer.addresses, tiles, other, out, inputs, outputs, *mask, **kind, **tiling)
    return out


@cache
def _tiling(device: torch.device, dtype: torch.dtype, weights: int) -> dict[str, int]:
    """Small layers are bound by memory, and do best with several programs on each multiprocessor."""
    columns, depth, warps = 128, 64, 4
    if dtype == torch.float32:
        columns, depth = 64, 16
    elif device.type == "cuda" and _shared_memory(device) < 150_000:
        depth = 32
    elif weights >= _LARGE_MATRIX:
        columns, warps = 256, 8
    return {"ROWS": TILE_ROWS, "COLUMNS": columns, "DEPTH": depth, "num_warps": warps, "num_stages": 3}


def _shared_memory(gpu: torch.device) -> int:
    """The bytes that one program may have."""
    return triton.runtime.driver.active.utils.get_device_properties(gpu.index or 0)["max_shared_mem"]
