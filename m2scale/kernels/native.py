"""The compiled CPU kernels, with the signatures of their twins in portable.py."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from m2scale.kernels import portable
from m2scale.kernels.compiler import Argument, call
from m2scale.kernels.layout import Layout
from m2scale.kernels.portable import draw_seed

LANES = 16  # the most that any CPU has; widths must be multiples of this
_NORM_BLOCK = 64

best_matches = portable.best_matches


def _mask(rate: float) -> tuple[float, int]:
    return float(rate), draw_seed() if rate else 0


def _with_zero_filler(like: Tensor, tokens: int) -> Tensor:
    result = like.new_empty(like.shape)
    result[tokens:] = 0
    return result


class _Dropout(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float, relu: bool) -> Tensor:
        x, out, ctx.mask = x.contiguous(), x.new_empty(x.shape), _mask(rate)
        call("gated_dropout", x, x if relu else None, out, x.numel(), *ctx.mask)
        ctx.save_for_backward(out if relu else None)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_x = grad.new_empty(grad.shape)
        call("gated_dropout", grad.contiguous(), ctx.saved_tensors[0], grad_x, grad.numel(), *ctx.mask)
        return grad_x, None, None


def dropout(x: Tensor, rate: float) -> Tensor:
    return _Dropout.apply(x, rate, False) if rate else x


def relu_dropout(x: Tensor, rate: float) -> Tensor:
    return _Dropout.apply(x, rate, True)


class _NormRotate(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, columns: int, head_width: int, gain: float, rotations: Tensor | None) -> Tensor:
        period = 0 if rotations is None else len(rotations)
        ctx.arguments = (rotations, period, *x.shape, columns, head_width, float(gain))
        out = x.new_empty(x.shape)
        scales = torch.empty(len(x), columns // head_width) if ctx.needs_input_grad[0] else None
        call("norm_rotate", x, x.stride(0), out, scales, *ctx.arguments)
        ctx.save_for_backward(out, scales)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_x = grad.new_empty(grad.shape)
        call("norm_rotate_backward", grad.contiguous(), *ctx.saved_tensors, grad_x, *ctx.arguments)
        return grad_x, None, None, None, None


def norm_rotate(x: Tensor, columns: int, head_width: int, gain: float, rotations: Tensor | None) -> Tensor:
    return _NormRotate.apply(x, columns, head_width, gain, rotations)


class _AddNorm(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, rate: float) -> Tensor:
        out, ctx.mask = x.new_empty(x.shape), _mask(rate)
        kept = (x.new_empty(x.shape), torch.empty(len(x))) if any(ctx.needs_input_grad) else (None, None)
        call("add_norm", x.contiguous(), residual.contiguous(), weight, bias, out, *kept, *x.shape, *ctx.mask)
        ctx.save_for_backward(*kept, weight)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, width = grad.shape
        grad_x, grad_residual = grad.new_empty(rows, width), grad.new_empty(rows, width)
        partial = torch.empty(-(-rows // _NORM_BLOCK), 2, width)
        outputs = grad_x, grad_residual, partial
        call("add_norm_backward", grad.contiguous(), *ctx.saved_tensors, *outputs, rows, width, *ctx.mask)
        return grad_x, grad_residual, *partial.sum(0).to(grad.dtype), None


def add_norm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, rate: float) -> Tensor:
    return _AddNorm.apply(x, residual, weight, bias, rate)


class _Attend(Function):
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, queries: Layout, keys: Layout, heads: int, causal: bool, rate: float
    ) -> Tensor:
        places = queries.starts, queries.lengths, keys.starts, keys.lengths
        shape: tuple[Argument, ...] = (len(queries), heads, q.shape[1] // heads, causal)
        ctx.arguments = (q.stride(0), k.stride(0), v.stride(0), *places, *shape)
        ctx.mask, ctx.tokens = _mask(rate), (queries.tokens, keys.tokens, keys.tokens)
        out = _with_zero_filler(q, ctx.tokens[0])
        call("attend", q, k, v, *ctx.arguments, out, *ctx.mask)
        ctx.save_for_backward(q, k, v)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads = list(map(_with_zero_filler, ctx.saved_tensors, ctx.tokens))
        call("attend_backward", *ctx.saved_tensors, *ctx.arguments, grad.contiguous(), *grads, *ctx.mask)
        return *grads, None, None, None, None, None


def attend(
    q: Tensor, k: Tensor, v: Tensor, queries: Layout, keys: Layout, heads: int, causal: bool, rate: float
) -> Tensor:
    return _Attend.apply(q, k, v, queries, keys, heads, causal, rate)


def attend_cached(q: Tensor, cache: Tensor, ancestry: Tensor, heads: int) -> Tensor:
    out = _with_zero_filler(q, len(ancestry))
    call("attend_cached", q, q.stride(0), cache, ancestry, out, *ancestry.shape, heads, q.shape[1] // heads)
    return out


def cross_entropy_(logits: Tensor, labels: Tensor, weights: Tensor, smoothing: float) -> Tensor:
    losses = torch.empty(len(logits))
    call("cross_entropy", logits, labels, weights, losses, *logits.shape, float(smoothing))
    return losses


def top_log_probs(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    values, indices = torch.empty(len(logits), k), torch.empty(len(logits), k, dtype=torch.int64)
    call("top_log_probs", logits, logits.stride(0), values, indices, *logits.shape, k)
    return values, indices
