"""The smoothed cross-entropy of each row of logits, which become its gradient."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor as Block

from m2scale.kernels.gpu.launch import ceil_div, launch

_COLUMNS = 4096


@triton.jit(do_not_specialize=["classes"])
def _cross_entropy(
    logits: Block, labels: Block, weights: Block, losses: Block, stride: tl.int32, bound: tl.int32, classes: tl.int32,
    smoothing: tl.float32, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """One row. It moves the columns up to `bound`, since loads are wide only where 16 divides their limit."""
    row = tl.program_id(0).to(tl.int64)
    own, label, weight = logits + row * stride, tl.load(labels + row).to(tl.int32), tl.load(weights + row)
    right = tl.load(own + label).to(tl.float32)
    top, masses, totals = (
        tl.full((), -1e30, tl.float32),
        tl.zeros((COLUMNS,), tl.float32),
        tl.zeros((COLUMNS,), tl.float32),
    )
    for first in range(0, bound, COLUMNS):
        column = first + tl.arange(0, COLUMNS)
        z = tl.load(own + column, column < bound, 0.0).to(tl.float32)
        totals += tl.where(column < classes, z, 0.0)
        z = tl.where(column < classes, z, -1e30)
        higher = tl.maximum(top, tl.max(z, 0))
        masses, top = masses * tl.exp(top - higher) + tl.exp(z - higher), higher
    log_mass = top + tl.log(tl.sum(masses, 0))
    tl.store(losses + row, log_mass - (1 - smoothing) * right - smoothing * tl.sum(totals, 0) / classes)
    tl.debug_barrier()  # every thread has read the label's logit before any overwrites it
    for first in range(0, bound, COLUMNS):
        column = first + tl.arange(0, COLUMNS)
        z = tl.load(own + column, column < bound, 0.0).to(tl.float32)
        wanted = smoothing / classes + tl.where(column == label, 1 - smoothing, 0.0)
        tl.store(own + column, tl.where(column < classes, (tl.exp(z - log_mass) - wanted) * weight, z), column < bound)


def cross_entropy_(logits: Tensor, labels: Tensor, weights: Tensor, smoothing: float) -> Tensor:
    """`logits` are the first columns of a matrix, whose other columns keep their values."""
    losses, stride, classes = torch.empty_like(weights), logits.stride(0), logits.shape[1]
    sizes = stride, min(stride, 16 * ceil_div(classes, 16)), classes
    tensors = logits, labels, weights, losses
    launch(_cross_entropy, (len(logits),), *tensors, *sizes, float(smoothing), COLUMNS=_COLUMNS, num_warps=8)
    return losses
