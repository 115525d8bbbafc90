"""PyTorch's own flash attention, for GPUs on which Triton cannot run."""

import torch
import torch.nn.functional as F
from torch import Tensor

from m2scale.kernels import portable
from m2scale.kernels.layout import Layout

_ALIGNMENT, _WIDEST_HEAD, _MOST_SENTENCES = 8, 128, 65535


def attend(
    q: Tensor, k: Tensor, v: Tensor, queries: Layout, keys: Layout, heads: int, causal: bool, rate: float
) -> Tensor:
    """Flash attention with cumulative lengths. The public varlen_attn has no dropout."""
    head_width, end = q.shape[1] // heads, int(keys.starts[-1] + keys.lengths[-1])
    if head_width % _ALIGNMENT or head_width > _WIDEST_HEAD or len(queries) > _MOST_SENTENCES:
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
