"""The kernels in PyTorch alone. They define what the faster ones compute, and stand in for any that cannot run."""

from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from m2scale.kernels.layout import Layout, Padding, similar_lengths, to_device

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
    work = torch.float32 if q.device.type == "cpu" else q.dtype  # in bf16, oneDNN would compile every new shape

    def by_head(x: Tensor, rows: Tensor) -> Tensor:  # [sentences, heads, longest, head width]
        return x.to(work).index_select(0, rows.flatten()).view(*rows.shape, heads, -1).transpose(1, 2)

    # A CPU's dropout masks depend on the shapes, and a resumed run must draw the same ones in any release.
    (classes, order), parts = _padded_classes(queries, keys, q.device, q.is_cpu and rate > 0), []
    for q_grid, k_grid in classes:
        grids = by_head(q, q_grid.rows), by_head(k, k_grid.rows), by_head(v, k_grid.rows)
        visible = None if causal else k_grid.real[:, None, None, :]  # a causal query never reaches the padding
        if block > 1:
            blocks = torch.arange(k_grid.rows.shape[1], device=q.device) // block
            visible = blocks <= blocks[:, None]
        mixed = F.scaled_dot_product_attention(*grids, attn_mask=visible, dropout_p=rate, is_causal=visible is None)
        parts.append(mixed.transpose(1, 2).reshape(-1, q.shape[1]).index_select(0, q_grid.cells))
    packed = parts[0] if order is None else torch.cat(parts).index_select(0, order)
    return F.pad(packed.to(q.dtype), (0, 0, 0, len(q) - len(packed)))


@lru_cache(maxsize=4)  # the layers of a stack ask for the same ones in turn
def _padded_classes(
    queries: Layout, keys: Layout, device: torch.device, in_one: bool
) -> tuple[list[tuple[Padding, Padding]], Tensor | None]:
    """The grids of each class of lengths. With several, also where each query lies among all their results."""
    classes = similar_lengths(np.maximum(queries.lengths, keys.lengths))
    if in_one or len(classes) == 1:
        return [(queries.padding(device), keys.padding(device))], None
    order = np.argsort(queries.select(np.concatenate(classes)).rows())
    return [(queries.select(c).padding(device), keys.select(c).padding(device)) for c in classes], to_device(
        order, device
    )


def attend_cached(q: Tensor, cache: Tensor, ancestry: Tensor, heads: int) -> Tensor:
    """One query per row over the rows of cache [stored, 2 × width] that ancestry [rows, steps] lists."""
    rows, steps = ancestry.shape
    gathered = cache.index_select(0, ancestry.flatten())
    k, v = gathered.view(rows, steps, 2, heads, -1).permute(2, 0, 3, 1, 4)
    mixed = F.scaled_dot_product_attention(q[:rows].reshape(rows, heads, 1, -1), k, v)
    return F.pad(mixed.reshape(rows, -1), (0, 0, 0, len(q) - rows))


def best_matches(x: Tensor, y: Tensor, x_layout: Layout, y_layout: Layout, block: int) -> Tensor:
    """[blocks, sentences of x, sentences of y], in fp32, for each block of sentences. Only x gets a gradient.

    Each token takes its largest product with a token of the other sentence. A pair's value is the mean of that over
    the one sentence, plus the mean over the other. The values of an empty sentence mean nothing.
    """

    def padded(states: Tensor, layout: Layout, blocks: np.ndarray) -> tuple[Tensor, Tensor]:
        """[blocks, sentences × longest, width], padded with each first token; and each token's share of its mean."""
        starts, lengths = (each.reshape(-1, block, 1)[blocks] for each in (layout.starts, layout.lengths))
        real = np.arange(lengths.max()) < lengths
        rows = to_device(((starts + np.arange(lengths.max()) * real) * (lengths > 0)).ravel(), x.device)
        shares = to_device((real / np.maximum(lengths, 1)).astype(np.float32), x.device)
        return states.index_select(0, rows).float().view(len(blocks), -1, x.shape[1]), shares

    classes, parts = similar_lengths(np.maximum(x_layout.lengths, y_layout.lengths).reshape(-1, block).max(1)), []
    for blocks in classes:
        (first, x_shares), (second, y_shares) = padded(x, x_layout, blocks), padded(y.detach(), y_layout, blocks)
        products = (first @ second.mT).view(*x_shares.shape, *y_shares.shape[1:])
        precision = (products.max(4).values * x_shares[..., None]).sum(2)
        parts.append(precision + (products.max(2).values * y_shares[:, None]).sum(3))
    return torch.cat(parts).index_select(0, to_device(np.argsort(np.concatenate(classes)), x.device))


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
