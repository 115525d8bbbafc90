"""The kernels that PyTorch brings, though not in its everyday interface."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function

from m2scale.kernels import portable
from m2scale.kernels.layout import Groups, Layout

_ALIGNMENT, _WIDEST_HEAD = 8, 128


class _GroupedProduct(Function):
    """Its own backward pass gives the weights' gradients in their layout, so that none is copied."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
        ctx.save_for_backward(x, weights, ends)
        return torch._grouped_mm(x, weights.mT, offs=ends)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weights, ends), grad, (for_x, for_weights, _) = ctx.saved_tensors, grad.contiguous(), ctx.needs_input_grad
        grad_x = torch._grouped_mm(grad, weights, offs=ends) if for_x else None
        return grad_x, torch._grouped_mm(grad.T, x, offs=ends) if for_weights else None, None


def grouped_product(x: Tensor, weights: Tensor, groups: Groups) -> Tensor:
    if any(size % _ALIGNMENT for size in weights.shape[1:]):
        return portable.grouped_product(x, weights, groups)
    return _GroupedProduct.apply(x, weights, groups.ends)


def attend(
    q: Tensor, k: Tensor, v: Tensor, queries: Layout, keys: Layout, heads: int, causal: bool, rate: float
) -> Tensor:
    """Flash attention with cumulative lengths. The public varlen_attn has no dropout."""
    head_width, end = q.shape[1] // heads, int(keys.starts[-1] + keys.lengths[-1])
    if head_width % _ALIGNMENT or head_width > _WIDEST_HEAD:
        return portable.attend(q, k, v, queries, keys, heads, causal, rate)
    (q_edges, _), (k_edges, k_lengths) = queries.bounds(q.device), keys.bounds(q.device)
    # Filler rows are cut off, since the kernel would leave their results and gradients unwritten.
    parts = (_first(x, rows).unflatten(1, (heads, -1)) for x, rows in ((q, queries.tokens), (k, end), (v, end)))
    mixed = torch.ops.aten._flash_attention_forward(
        *parts,
        q_edges,
        k_edges,
        int(queries.lengths.max()),
        int(keys.lengths.max()),
        rate,
        causal,
        False,
        seqused_k=None if keys.tokens == end else k_lengths,  # a search leaves gaps where sentences have ended
    )[0].flatten(1)
    return mixed if len(mixed) == len(q) else F.pad(mixed, (0, 0, 0, len(q) - len(mixed)))


def _first(x: Tensor, rows: int) -> Tensor:
    return x if len(x) == rows else x[:rows]  # even a whole slice costs a copy in the backward pass
