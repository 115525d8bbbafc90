"""The loss of several batches, run together."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.kernels.layout import to_device
from m2scale.kernels.vocabulary import projected_loss
from m2scale.model.network import Network, by_language
from m2scale.model.packed import Memory, Packed
from m2scale.objectives.agreement import alignment, consistency
from m2scale.objectives.batches import Batch
from m2scale.tasks import Task
from m2scale.vocab import END


def total_loss(
    network: Network, batches: Sequence[Batch], weights: schema.Loss, smoothing: float, scale: float
) -> tuple[Tensor, Tensor]:
    """`scale` × the weighted loss over all target tokens, and each batch's summed cross-entropy: [] and [batches]."""
    memories, mirrors = _encode(network, batches, weights)
    totals = []
    sums: dict[int, Tensor] = {}
    for language, places in by_language(batch.task.target for batch in batches).items():
        target = Sentences.join([batches[place].target for place in places])
        output = network.decode(language, target, Packed.join([memories[place] for place in places]))
        tokens = [batches[place].target_tokens for place in places]
        labels, scales = np.zeros(len(output.states), np.int64), np.zeros(len(output.states), np.float32)
        labels[: sum(tokens)] = target.followed_by(END).tokens
        scales[: sum(tokens)] = np.repeat([scale * _weight(batches[place].task, weights) for place in places], tokens)
        rows = to_device(labels, output.states.device), to_device(scales, output.states.device)
        total, losses = projected_loss(output.states, network.projection(language), *rows, smoothing)
        totals.append(total)
        sums |= {place: part.sum() for place, part in zip(places, losses[: sum(tokens)].split(tokens), strict=True)}
        for place, decoded in zip(places, output.split([len(batches[place].target) for place in places]), strict=True):
            if place in mirrors:
                terms = _agreement(network, batches[place], memories[place], mirrors[place], decoded, weights)
                totals += [scale * term for term in terms]
    return torch.stack(totals).sum(), torch.stack([sums[place] for place in range(len(batches))])


def _encode(network: Network, batches: Sequence[Batch], weights: schema.Loss) -> tuple[list[Memory], dict[int, Memory]]:
    """The memory of each source and, by batch, the mirrors: those of the targets that a loss compares with it."""
    sources = [(batch.task.source, batch.source) for batch in batches]
    mirrored = {n: (batch.task.target, batch.target) for n, batch in enumerate(batches) if batch.task.mirrors(weights)}
    learning = {place: text for place, text in mirrored.items() if batches[place].task.trains_mirror(weights)}
    memories = network.encode(*zip(*sources, *learning.values(), strict=True))
    mirrors = dict(zip(learning, memories[len(batches) :], strict=True))
    if guides := {place: text for place, text in mirrored.items() if place not in learning}:
        with torch.no_grad():
            mirrors.update(zip(guides, network.encode(*zip(*guides.values(), strict=True)), strict=True))
    return memories[: len(batches)], mirrors


def _agreement(
    network: Network, batch: Batch, memory: Memory, mirror: Memory, decoded: Packed, weights: schema.Loss
) -> Iterator[Tensor]:
    task = batch.task
    if weights.alignment and task.guide:
        follower, guide = (mirror, memory) if task.guide == task.source else (memory, mirror)
        tokens = to_device(batch.target.lengths.astype(np.float32) + 1, mirror.states.device)
        yield weights.alignment * alignment(follower, guide, tokens)
    if weights.consistency:
        copying = network.decode(task.target, batch.target, Packed.join([mirror]))
        states = decoded.real_states(), copying.real_states()
        yield weights.consistency * consistency(*states, network.projection(task.target))


def _weight(task: Task, weights: schema.Loss) -> float:
    return weights.denoising if task.denoises else weights.synthetic if task.synthetic else 1.0
