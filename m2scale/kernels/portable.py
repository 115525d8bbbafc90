"""The kernels in PyTorch alone. They define what the faster ones compute, and stand in for any that cannot run."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from m2scale.kernels.layout import Groups, Layout

QK_NORM_EPSILON = 1e-5  # that of the layer norms, since CTranslate2 has one value for all norms


def draw_seed() -> int:
    """A seed from PyTorch's CPU generator, so that torch.manual_seed governs every kernel."""
    return int(torch.randint(2**32, ()))


def dropout(x: Tensor, rate: float) -> Tensor:
    if rate == 0 or x.device.type != "cpu":
        return F.dropout(x, rate)
    # PyTorch's CPU dropout draws one number at a time; here one raw draw decides four elements.
    draws = np.random.SFC64(draw_seed()).random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
    kept = torch.from_numpy((draws >= round(rate * 65536)).view(np.uint8)).view(x.shape)
    return x * kept.to(x.dtype) * (1 / (1 - rate))


def relu_dropout(x: Tensor, rate: float) -> Tensor:
    return dropout(F.relu(x), rate)


def norm_rotate(x: Tensor, columns: int, head_width: int, gain: float, rotations: Tensor | None) -> Tensor:
    """RMS-normalises and then rotates each head in the first `columns` of x. The other columns are unchanged.

    Each head gets a root mean square of `gain`; 0 leaves out the normalisation. `rotations` is [period, head_width] in
    fp32, with a cosine and a sine for each pair of neighbouring values. Row r takes rotations[r % period].
    """
    heads, others = x.split([columns, x.shape[1] - columns], dim=1)
    heads = heads.float().unflatten(1, (-1, head_width))
    if gain:
        heads = heads * (gain * (heads.square().mean(2, keepdim=True) + QK_NORM_EPSILON).rsqrt())
    if rotations is not None:
        by_row = rotations.repeat(-(-len(x) // len(rotations)), 1)[: len(x), None]
        pairs, turns = (torch.view_as_complex(each.contiguous().unflatten(2, (-1, 2))) for each in (heads, by_row))
        heads = torch.view_as_real(pairs * turns)
    return torch.cat([heads.flatten(1).to(x.dtype), others], dim=1)


def add_norm(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, rate: float) -> Tensor:
    """layer_norm(residual + dropout(x))"""
    return F.layer_norm(residual + dropout(x, rate), weight.shape, weight, bias)


def grouped_product(x: Tensor, weights: Tensor, groups: Groups) -> Tensor:
    """Each group's rows @ its own weights.T; those are [groups, outputs, inputs]."""
    return torch.cat([rows @ own.T for rows, own in zip(x.split(groups.sizes), weights, strict=True)])


def grouped_shift(x: Tensor, biases: Tensor, groups: Groups, relu: bool = False, rate: float = 0.0) -> Tensor:
    """Adds each group's own bias; with `relu`, that and dropout follow."""
    shifted = torch.cat([rows + own for rows, own in zip(x.split(groups.sizes), biases, strict=True)])
    return relu_dropout(shifted, rate) if relu else shifted


def grouped_add_norm(
    x: Tensor, shifts: Tensor, residual: Tensor, weights: Tensor, biases: Tensor, groups: Groups, rate: float
) -> Tensor:
    """add_norm of the shifted rows, with each group's own weight and bias."""
    rows = grouped_shift(x, shifts, groups).split(groups.sizes), residual.split(groups.sizes)
    return torch.cat([add_norm(*own, rate) for own in zip(*rows, weights, biases, strict=True)])


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    queries: Layout,
    keys: Layout,
    heads: int,
    causal: bool,
    rate: float,
    block: int = 1,
) -> Tensor:
    """Each sentence's queries over its own keys; all [rows, width]. Queries lie back to back; filler rows give 0.

    A causal query sees to the end of its `block`, of which sentences have a whole number. Only this kernel has that.
    """
    q_grid, k_grid = queries.padding(q.device), keys.padding(q.device)
    work = torch.float32 if q.device.type == "cpu" else q.dtype  # in bf16, oneDNN would compile every new shape

    def by_head(x: Tensor, rows: Tensor) -> Tensor:  # [sentences, heads, longest, head width]
        return x.to(work).index_select(0, rows.flatten()).view(*rows.shape, heads, -1).transpose(1, 2)

    grids = by_head(q, q_grid.rows), by_head(k, k_grid.rows), by_head(v, k_grid.rows)
    visible = None if causal else k_grid.real[:, None, None, :]  # a causal query never reaches the padding
    if block > 1:
        blocks = torch.arange(k_grid.rows.shape[1], device=q.device) // block
        visible, causal = blocks <= blocks[:, None], False
    mixed = F.scaled_dot_product_attention(*grids, attn_mask=visible, dropout_p=rate, is_causal=causal)
    packed = mixed.transpose(1, 2).reshape(-1, q.shape[1]).index_select(0, q_grid.cells)
    return F.pad(packed.to(q.dtype), (0, 0, 0, len(q) - len(packed)))


def attend_cached(q: Tensor, cache: Tensor, ancestry: Tensor, heads: int) -> Tensor:
    """One query per row over the rows of cache [stored, 2 × width] that ancestry [rows, steps] lists."""
    rows, steps = ancestry.shape
    gathered = cache.index_select(0, ancestry.flatten())
    k, v = gathered.view(rows, steps, 2, heads, -1).permute(2, 0, 3, 1, 4)
    mixed = F.scaled_dot_product_attention(q[:rows].reshape(rows, heads, 1, -1), k, v)
    return F.pad(mixed.reshape(rows, -1), (0, 0, 0, len(q) - rows))


def cross_entropy_(logits: Tensor, labels: Tensor, weights: Tensor, smoothing: float) -> Tensor:
    """Each row's smoothed loss. The logits are replaced by the gradient of the weighted sum of the losses."""
    log_probs = logits.log_softmax(1, dtype=torch.float32)
    losses = -(1 - smoothing) * log_probs.gather(1, labels[:, None])[:, 0] - smoothing * log_probs.mean(1)
    gradient = log_probs.exp_().sub_(smoothing / logits.shape[1])
    gradient.scatter_add_(1, labels[:, None], torch.full_like(losses, smoothing - 1)[:, None])
    logits.copy_(gradient.mul_(weights[:, None]))
    return losses


def top_log_probs(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's k best log-probabilities, best first, and their classes."""
    values, indices = logits.log_softmax(1, dtype=torch.float32).topk(k)
    return values, indices
