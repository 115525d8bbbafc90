"""The loss of several batches, run together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from m2scale.data.sentences import Sentences
from m2scale.model.keys import reader_of
from m2scale.model.network import Lesson, Network, by_language
from m2scale.model.packed import Memory
from m2scale.model.readers.reader import Around
from m2scale.tasks.task import Batch, Forward, Mirror


class Losses(NamedTuple):
    total: Tensor  # []: to learn from
    parts: list[dict[str, Tensor]]  # for each batch, without gradients: its decoder's loss, and its terms' by name


def total_loss(network: Network, batches: Sequence[Batch], smoothing: float, scale: float) -> Losses:
    """The total is `scale` × the weighted sum. A decoder's own loss goes by the name of its task's kind."""
    memories, mirrors = _encode(network, batches)
    if reader_of(network.shape):
        memories = [
            network.informed(each, around(network, batch)) for each, batch in zip(memories, batches, strict=True)
        ]
    totals, parts = [], [dict[str, Tensor]() for _ in batches]
    groups, lessons = by_language(batch.task.target for batch in batches), {}
    for language, places in groups.items():
        own = [batches[place] for place in places]
        weights = np.repeat([scale * batch.task.weight for batch in own], [len(batch.target) for batch in own])
        target = Sentences.join([batch.target for batch in own])
        seeds = [batch.seeds for batch in own if batch.seeds is not None]
        lessons[language] = Lesson(target, [memories[n] for n in places], weights, np.hstack(seeds) if seeds else None)
    for language, taught in network.teach_all(lessons, smoothing).items():
        places = groups[language]
        rows = [len(batches[place].target) for place in places]
        totals.append(taught.total)
        for place, losses, decoded in zip(places, taught.losses.split(rows), taught.states.split(rows), strict=True):
            batch, seen = batches[place], Forward(network, memories[place], mirrors.get(place), decoded, losses)
            parts[place][batch.task.kind] = losses.sum()
            for term in batch.task.terms:
                if (loss := term.loss(batch, seen)) is not None:
                    totals.append(scale * loss)
                    parts[place][term.name] = loss.detach()
    return Losses(torch.stack(totals).sum(), parts)


def around(network: Network, batch: Batch) -> Around:
    """A batch without seeds is not trained on, so its reference stays unseen."""
    task, reference = batch.task, None if batch.seeds is None else batch.target
    return Around(network.without_pack, task.source, task.target, batch.source, batch.sides, reference, batch.seeds)


def _encode(network: Network, batches: Sequence[Batch]) -> tuple[list[Memory], dict[int, Memory]]:
    """The memory of each source and, by batch, the mirrors."""
    sources = [(batch.task.source, batch.source) for batch in batches]
    learning, fixed = (
        {n: (batch.task.target, batch.target) for n, batch in enumerate(batches) if batch.task.needs.mirror == kind}
        for kind in (Mirror.LEARNING, Mirror.FIXED)
    )
    memories = network.encode(*zip(*sources, *learning.values(), strict=True))
    mirrors = dict(zip(learning, memories[len(batches) :], strict=True))
    if fixed:
        with torch.no_grad():
            mirrors.update(zip(fixed, network.encode(*zip(*fixed.values(), strict=True)), strict=True))
    return memories[: len(batches)], mirrors
