"""The post-norm sublayers of model/layers.py, for all groups at once, each with its backward pass written out."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from m2scale.kernels.gpu import products
from m2scale.kernels.gpu.attention import Attention
from m2scale.kernels.gpu.dropout import Mask
from m2scale.kernels.gpu.groups import Groups, Weights
from m2scale.kernels.gpu.norm import Kept, grouped_add_norm, grouped_add_norm_backward
from m2scale.kernels.gpu.rotary import NormRotation, norm_rotate_, norm_rotate_backward_
from m2scale.kernels.layout import Layout


class Rows(NamedTuple):
    """The sentences in a matrix, and whose they are."""

    layout: Layout
    groups: Groups


class Sublayer(NamedTuple):
    """The same sublayer of every group."""

    weights: dict[str, Weights]  # by their names in layers.py
    anchor: Tensor  # any one of the parameters. As an input, it makes autograd come back here if they learn
    rows: Rows
    masks: Iterator[Mask]

    def feed_forward(self, x: Tensor) -> Tensor:
        return _FeedForward.apply(x, self.anchor, self, self._keeps(x))

    def self_attention(self, x: Tensor, heads: int, causal: bool, how: NormRotation | None) -> Tensor:
        attention = Attention(self.rows.layout, self.rows.layout, heads, causal, next(self.masks))
        return _SelfAttention.apply(x, self.anchor, self, self._keeps(x), attention, how)

    def cross_attention(self, x: Tensor, heads: int, memory: Tensor, keys: Rows) -> Tensor:
        attention = Attention(self.rows.layout, keys.layout, heads, False, next(self.masks))
        return _CrossAttention.apply(x, memory, self.anchor, self, self._keeps(x, memory), attention, keys.groups)

    def _keeps(self, *inputs: Tensor) -> bool:
        return torch.is_grad_enabled() and any(each.requires_grad for each in (self.anchor, *inputs))


def _finish(ctx: Any, layer: Sublayer, keep: bool, x: Tensor, inner: Tensor, *saved: Tensor | None) -> Tensor:
    """norm(x + dropout(output(inner)))"""
    ctx.layer, ctx.mask, groups = layer, next(layer.masks), layer.rows.groups
    branch = products.linear(inner, layer.weights["output"], groups)
    out, kept = grouped_add_norm(branch, x, layer.weights["norm"], groups, ctx.mask, keep)
    ctx.save_for_backward(*kept, x, inner, *saved)
    return out


def _finish_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The gradients of output(inner) and of the residual; and x, inner and whatever else was saved."""
    layer, (normed, inverses, *saved) = ctx.layer, ctx.saved_tensors
    norm, groups, learns = layer.weights["norm"], layer.rows.groups, layer.anchor.requires_grad
    grads = grouped_add_norm_backward(grad.contiguous(), Kept(normed, inverses), norm, groups, ctx.mask, learns)
    if learns:
        products.add_weight_gradients(grads[0], saved[1], layer.weights["output"], groups)
    return *grads, saved


def _linear_backward(
    layer: Sublayer, name: str, groups: Groups, grad: Tensor, x: Tensor, plus: Tensor | None
) -> Tensor:
    if layer.anchor.requires_grad:
        products.add_weight_gradients(grad, x, layer.weights[name], groups)
    return products.input_gradient(grad, layer.weights[name], groups, x.shape[1], plus)


class _FeedForward(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, anchor: Tensor, layer: Sublayer, keep: bool) -> Tensor:
        hidden = products.linear(x, layer.weights["expand"], layer.rows.groups, relu=True, mask=next(layer.masks))
        return _finish(ctx, layer, keep, x, hidden)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (grad, residual, (x, hidden)), layer, groups = _finish_backward(ctx, grad), ctx.layer, ctx.layer.rows.groups
        grad = products.gradient_before_relu(grad, layer.weights["output"], groups, hidden, rate=ctx.mask[0])
        return _linear_backward(layer, "expand", groups, grad, x, residual), None, None, None


class _SelfAttention(Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, anchor: Tensor, layer: Sublayer, keep: bool, attention: Attention, how: NormRotation | None
    ) -> Tensor:
        ctx.attention, ctx.how = attention, how
        projected = products.linear(x, layer.weights["query_key_value"], layer.rows.groups)
        scales = norm_rotate_(projected, how) if how else None
        mixed, log_sums = attention.forward(*projected.chunk(3, dim=1))
        return _finish(ctx, layer, keep, x, mixed, log_sums, projected, scales)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad, residual, (x, mixed, log_sums, projected, scales) = _finish_backward(ctx, grad)
        layer, groups, grads = ctx.layer, ctx.layer.rows.groups, torch.empty_like(projected)
        grad = products.input_gradient(grad, layer.weights["output"], groups, x.shape[1])
        ctx.attention.backward(grad, (*projected.chunk(3, dim=1), mixed, log_sums), *grads.chunk(3, dim=1))
        if ctx.how:
            norm_rotate_backward_(grads, projected, scales, ctx.how)
        return _linear_backward(layer, "query_key_value", groups, grads, x, residual), *(None,) * 5


class _CrossAttention(Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        memory: Tensor,
        anchor: Tensor,
        layer: Sublayer,
        keep: bool,
        attention: Attention,
        keys: Groups,
    ) -> Tensor:
        ctx.attention, ctx.keys = attention, keys
        q = products.linear(x, layer.weights["query"], layer.rows.groups)
        key_value = products.linear(memory, layer.weights["key_value"], keys)
        mixed, log_sums = attention.forward(q, *key_value.chunk(2, dim=1))
        return _finish(ctx, layer, keep, x, mixed, log_sums, q, key_value, memory)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad, residual, (x, mixed, log_sums, q, key_value, memory) = _finish_backward(ctx, grad)
        layer, groups, grad_q, grads = (
            ctx.layer,
            ctx.layer.rows.groups,
            torch.empty_like(q),
            torch.empty_like(key_value),
        )
        grad = products.input_gradient(grad, layer.weights["output"], groups, x.shape[1])
        ctx.attention.backward(grad, (q, *key_value.chunk(2, dim=1), mixed, log_sums), grad_q, *grads.chunk(2, dim=1))
        grad_x = _linear_backward(layer, "query", groups, grad_q, x, residual)
        return grad_x, _linear_backward(layer, "key_value", ctx.keys, grads, memory, None), *(None,) * 5
