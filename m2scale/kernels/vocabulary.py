"""The two operations as large as a vocabulary: embedding lookup, and the output projection with its loss."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function

from m2scale.kernels import kernels_for

_CPU_CHUNK_ROWS, _GPU_CHUNK_VALUES = 512, 1 << 28  # of the logits that exist at a time
_GPU_ALIGNMENT = 16  # without it, the products miss the tensor cores' fast path, and the loss loads 2 bytes at a time


class _Lookup(Function):
    """On a CPU, PyTorch sums a token's bf16 gradients in bf16, which loses most of a frequent token's."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, tokens: Tensor) -> Tensor:
        ctx.shape, ctx.tokens = table.shape, tokens
        return table.index_select(0, tokens)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        seen, places = ctx.tokens.unique(return_inverse=True)
        sums = torch.zeros(len(seen), grad.shape[1]).index_add_(0, places, grad.float())
        return grad.new_zeros(ctx.shape).index_copy_(0, seen, sums.to(grad.dtype)), None


def lookup(table: Tensor, tokens: Tensor) -> Tensor:
    return _Lookup.apply(table, tokens) if table.is_cpu else F.embedding(tokens, table)


def _in_chunks(rows: int, first: Tensor, *others: Tensor | None) -> Iterator[tuple[Any, ...]]:
    """The same rows of each tensor. On a GPU one chunk usually holds them all, and slicing would only cost time."""
    if len(first) <= rows:
        yield first, *others
        return
    for start in range(0, len(first), rows):
        yield tuple(None if each is None else each[start : start + rows] for each in (first, *others))


class _ProjectedLoss(Function):
    """Takes the gradients in the forward pass, a chunk at a time, so that no logits are kept."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, projection: Tensor, labels: Tensor, weights: Tensor, smoothing: float, learning: bool
    ) -> tuple[Tensor, Tensor]:
        classes, rows = (
            len(projection),
            _CPU_CHUNK_ROWS if states.is_cpu else _GPU_CHUNK_VALUES // len(projection) // 16 * 16,
        )
        if not states.is_cpu and classes % _GPU_ALIGNMENT:  # the added logits are 0, and stay so as gradients
            projection = F.pad(projection, (0, 0, 0, -classes % _GPU_ALIGNMENT))
        grad_states = torch.empty_like(states) if learning and ctx.needs_input_grad[0] else None
        grad_projection, transposed, pieces = None, projection.T, []
        for chunk, wanted, scales, grad_chunk in _in_chunks(rows, states, labels, weights, grad_states):
            logits = torch.mm(chunk, transposed)
            pieces.append(kernels_for(states).cross_entropy_(logits[:, :classes], wanted, scales, smoothing))
            if grad_chunk is not None:
                torch.mm(logits, projection, out=grad_chunk)
            if grad_projection is not None:
                grad_projection.addmm_(logits.T, chunk)
            elif learning and ctx.needs_input_grad[1]:
                grad_projection = torch.mm(logits.T, chunk)
        losses = pieces[0] if len(pieces) == 1 else torch.cat(pieces)
        ctx.save_for_backward(grad_states, None if grad_projection is None else grad_projection[:classes])
        ctx.mark_non_differentiable(losses)
        return losses @ weights, losses

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if saved is None else saved * grad for saved in ctx.saved_tensors), None, None, None, None


def projected_loss(
    states: Tensor, projection: Tensor, labels: Tensor, weights: Tensor, smoothing: float, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Smoothed cross-entropy of states @ projection.T: the weighted sum to learn from, and each row's own loss."""
    if bias is not None:  # as one more column, which a state of 1 picks out; the others keep the width aligned
        states = F.pad(states, (0, _GPU_ALIGNMENT), value=1.0)
        projection = torch.cat([projection, F.pad(bias[:, None], (0, _GPU_ALIGNMENT - 1))], dim=1)
    return _ProjectedLoss.apply(states, projection, labels, weights, smoothing, torch.is_grad_enabled())
