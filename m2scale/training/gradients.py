"""The forward and backward passes of one step, in pieces that fit in memory."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from torch import Tensor

from m2scale.config import schema
from m2scale.model.network import Network
from m2scale.parallel.memory import CPU_TOKENS
from m2scale.tasks.loss import total_loss
from m2scale.tasks.task import Batch


def micro_batches(batches: Sequence[Batch], limit: int, block: int = 1) -> Iterator[list[tuple[int, Batch]]]:
    """Groups of at most `limit` tokens, or of one block of rows. Each piece comes with the index of its batch."""
    group: list[tuple[int, Batch]] = []
    room = limit
    for index, batch in enumerate(batches):
        sizes, first = batch.sizes, 0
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


def accumulate_gradients(
    network: Network,
    batches: Sequence[Batch],
    train: schema.Train,
    scale: float,
    after_each: Callable[[], None] = lambda: None,
) -> list[dict[str, Tensor]]:
    """Add the gradient of `scale` × the summed loss to the modules. Returns each batch's summed losses, by name."""
    sums: list[dict[str, Tensor]] = [{} for _ in batches]
    limit = CPU_TOKENS if train.micro_batch_tokens == "auto" else train.micro_batch_tokens
    block = math.lcm(*(term.block_rows for batch in batches for term in batch.task.terms))
    for group in micro_batches(batches, limit, block):
        total, parts = total_loss(network, [piece for _, piece in group], train.label_smoothing, scale)
        if total.requires_grad:
            total.backward()
            after_each()
        for (index, _), part in zip(group, parts, strict=True):
            for name, loss in part.items():
                sums[index][name] = loss + sums[index][name] if name in sums[index] else loss
    return sums
