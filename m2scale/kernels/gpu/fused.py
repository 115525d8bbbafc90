"""The Triton kernels as differentiable functions."""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.autograd import Function

from m2scale.kernels.gpu import programs
from m2scale.kernels.layout import BLOCK_ROWS, Groups
from m2scale.kernels.portable import QK_NORM_EPSILON, draw_seed

_TILE_VALUES = 2048  # that a program holds at once
_SHIFT_COLUMNS = _TILE_VALUES // BLOCK_ROWS


def launch(program: Any, grid: tuple[int, ...], *arguments: Tensor | float | None, **constants: int) -> None:
    first = arguments[0]
    assert isinstance(first, Tensor)
    with torch.cuda.device_of(first):  # Triton launches on the current device
        program[grid](*arguments, **constants)


def _mask(rate: float) -> tuple[float, int]:
    return float(rate), draw_seed() >> 1 if rate else 0


def _blocks(x: Tensor) -> int:
    return triton.cdiv(len(x), BLOCK_ROWS)


class _Shift(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, biases: Tensor | None, groups: Groups | None, relu: bool, rate: float) -> Tensor:
        ctx.grid, ctx.groups, ctx.rate = (_blocks(x), triton.cdiv(x.shape[1], _SHIFT_COLUMNS)), groups, float(rate)
        ctx.constants = {"GROUPED": bool(groups), "RELU": relu, "ROWS": BLOCK_ROWS, "COLUMNS": _SHIFT_COLUMNS}
        out, given = x.new_empty(x.shape), (x.contiguous(), biases, groups.of_block if groups else None)
        launch(programs.shift, ctx.grid, *given, out, *x.shape, *_mask(rate), **ctx.constants)
        ctx.save_for_backward(out if relu else None)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad, (out,), groups = grad.contiguous(), ctx.saved_tensors, ctx.groups
        gated = None if out is None else torch.empty_like(grad)
        partial = grad.new_empty(ctx.grid[0], grad.shape[1], dtype=torch.float32) if groups else None
        launch(programs.shift_backward, ctx.grid, grad, out, gated, partial, *grad.shape, ctx.rate, **ctx.constants)
        grad_biases = (groups.membership @ partial).to(grad.dtype) if groups else None
        return grad if gated is None else gated, grad_biases, None, None, None


def relu_dropout(x: Tensor, rate: float) -> Tensor:
    return _Shift.apply(x, None, None, True, rate)


def grouped_shift(x: Tensor, biases: Tensor, groups: Groups, relu: bool = False, rate: float = 0.0) -> Tensor:
    return _Shift.apply(x, biases, groups, relu, rate)


class _AddNorm(Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        shifts: Tensor | None,
        residual: Tensor,
        weights: Tensor,
        biases: Tensor,
        groups: Groups | None,
        rate: float,
    ) -> Tensor:
        columns, keep = triton.next_power_of_2(x.shape[1]), any(ctx.needs_input_grad)
        tile = min(max(1, _TILE_VALUES // columns), BLOCK_ROWS)
        ctx.constants = {"GROUPED": bool(groups), "ROWS": BLOCK_ROWS, "TILE": tile, "COLUMNS": columns}
        out, ctx.groups, ctx.mask = x.new_empty(x.shape), groups, _mask(rate)
        kept = (x.new_empty(x.shape), x.new_empty(len(x), dtype=torch.float32)) if keep else (None, None)
        given = x.contiguous(), shifts, residual.contiguous(), weights, biases, groups.of_block if groups else None
        launch(programs.add_norm, (_blocks(x),), *given, out, *kept, *x.shape, *ctx.mask, KEEP=keep, **ctx.constants)
        ctx.save_for_backward(*kept, weights)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        groups, grad_x, grad_residual = ctx.groups, grad.new_empty(grad.shape), grad.new_empty(grad.shape)
        partial = grad.new_empty(_blocks(grad), 3 * grad.shape[1], dtype=torch.float32)
        given = grad.contiguous(), *ctx.saved_tensors, groups.of_block if groups else None
        results = grad_x, grad_residual, partial
        launch(programs.add_norm_backward, (len(partial),), *given, *results, *grad.shape, *ctx.mask, **ctx.constants)
        shifts, weights, biases = (
            (groups.membership @ partial if groups else partial.sum(0)).to(grad.dtype).chunk(3, -1)
        )
        return grad_x, shifts if groups else None, grad_residual, weights, biases, None, None


def add_norm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, rate: float) -> Tensor:
    return _AddNorm.apply(x, None, residual, weight, bias, None, rate)


def grouped_add_norm(
    x: Tensor, shifts: Tensor, residual: Tensor, weights: Tensor, biases: Tensor, groups: Groups, rate: float
) -> Tensor:
    return _AddNorm.apply(x, shifts, residual, weights, biases, groups, rate)


class _NormRotate(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, columns: int, head_width: int, gain: float, rotations: Tensor | None) -> Tensor:
        heads, ctx.grid = columns // head_width, (_blocks(x), x.shape[1] // head_width)
        ctx.sizes = (*x.shape, heads, head_width, 0 if rotations is None else len(rotations))
        tile = {"ROWS": BLOCK_ROWS, "COLUMNS": triton.next_power_of_2(head_width)}
        ctx.constants, ctx.rotations = {"ROTARY": rotations is not None, **tile}, rotations
        ctx.inverse_square = 1 / (head_width * gain**2) if gain else 0.0
        out, scales = x.new_empty(x.shape), x.new_empty(len(x), heads, dtype=torch.float32)
        tensors = x.contiguous(), rotations, out, scales
        launch(programs.norm_rotate, ctx.grid, *tensors, *ctx.sizes, float(gain), QK_NORM_EPSILON, **ctx.constants)
        ctx.save_for_backward(out, scales)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_x = grad.new_empty(grad.shape)
        tensors = grad.contiguous(), *ctx.saved_tensors, ctx.rotations, grad_x
        launch(programs.norm_rotate_backward, ctx.grid, *tensors, *ctx.sizes, ctx.inverse_square, **ctx.constants)
        return grad_x, None, None, None, None


def norm_rotate(x: Tensor, columns: int, head_width: int, gain: float, rotations: Tensor | None) -> Tensor:
    return _NormRotate.apply(x, columns, head_width, gain, rotations)


def cross_entropy_(logits: Tensor, labels: Tensor, weights: Tensor, smoothing: float) -> Tensor:
    losses, sizes = torch.empty_like(weights), (logits.stride(0), logits.shape[1])
    given = logits, labels, weights, losses
    launch(programs.cross_entropy, (len(logits),), *given, *sizes, float(smoothing), COLUMNS=_TILE_VALUES)
    return losses


def attend_cached(q: Tensor, cache: Tensor, ancestry: Tensor, heads: int) -> Tensor:
    (rows, steps), out, head_width = ancestry.shape, q.new_zeros(q.shape), q.shape[1] // heads
    sizes = q.stride(0), steps, q.shape[1], head_width, head_width**-0.5
    constants = {"STEPS": 32, "COLUMNS": triton.next_power_of_2(head_width)}
    launch(programs.attend_cached, (rows, heads), q, cache, ancestry, out, *sizes, **constants)
    return out
