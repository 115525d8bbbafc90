"""The forward and backward passes of one step, in pieces that fit in memory."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from m2scale.config import Config
from m2scale.model.network import Network
from m2scale.objectives.agreement import BLOCK_ROWS
from m2scale.objectives.batches import Batch
from m2scale.objectives.loss import total_loss


def micro_batches(batches: Sequence[Batch], limit: int, block: int = 1) -> Iterator[list[tuple[int, Batch]]]:
    """Groups of at most `limit` tokens, or of one block of rows. Each piece comes with the index of its batch."""
    group: list[tuple[int, Batch]] = []
    room = limit
    for index, batch in enumerate(batches):
        sizes = np.maximum(batch.source.lengths, batch.target.lengths) + 1
        first = 0
        while first < len(sizes):
            rows = int(np.searchsorted(sizes[first:].cumsum(), room, side="right"))
            if first + rows < len(sizes):
                rows = max(rows - rows % block, 0 if group else block)
            if rows:
                group.append((index, batch[first : first + rows]))
                room -= int(sizes[first : first + rows].sum())
                first += rows
            if first < len(sizes):
                yield group
                group, room = [], limit
    if group:
        yield group


def accumulate_gradients(network: Network, batches: Sequence[Batch], config: Config, scale: float) -> Tensor:
    """Add the gradient of `scale` × the summed loss to the modules. Returns each batch's summed loss."""
    parts: list[list[Tensor]] = [[] for _ in batches]
    for group in micro_batches(batches, config.train.micro_batch_tokens, BLOCK_ROWS if config.loss.alignment else 1):
        pieces = [piece for _, piece in group]
        loss, sums = total_loss(network, pieces, config.loss, config.train.label_smoothing, scale)
        if loss.requires_grad:
            loss.backward()
        for (index, _), piece_sum in zip(group, sums, strict=True):
            parts[index].append(piece_sum)
    return torch.stack([torch.stack(pieces).sum() for pieces in parts])
