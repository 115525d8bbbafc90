"""The loss of several batches, run together."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.kernels.layout import to_device
from m2scale.kernels.vocabulary import projected_loss
from m2scale.model.network import Network, by_language
from m2scale.model.packed import Packed
from m2scale.objectives.agreement import alignment, consistency
from m2scale.objectives.batches import Batch
from m2scale.tasks import Task
from m2scale.vocab import END


def total_loss(
    network: Network, batches: Sequence[Batch], weights: schema.Loss, smoothing: float, scale: float
) -> tuple[Tensor, Tensor]:
    """`scale` × the weighted loss over all target tokens, and each batch's summed cross-entropy: [] and [batches]."""
    paired = [
        n for n, batch in enumerate(batches) if batch.task.is_parallel and (weights.alignment or weights.consistency)
    ]
    texts = [(batch.task.source, batch.source) for batch in batches]
    texts += [(batches[place].task.target, batches[place].target) for place in paired]
    memories = network.encode(*zip(*texts, strict=True))
    totals, sums, decoded = [], {}, {}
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
        decoded.update(zip(places, output.split([len(batches[place].target) for place in places]), strict=True))
    for place, mirror in zip(paired, memories[len(batches) :], strict=True):
        batch = batches[place]
        if weights.alignment:
            lengths = to_device(batch.target.lengths.astype(np.float32) + 1, mirror.states.device)
            totals.append(scale * weights.alignment * alignment(memories[place], mirror, lengths))
        if weights.consistency:
            copying = network.decode(batch.task.target, batch.target, Packed.join([mirror]))
            states = decoded[place].real_states(), copying.real_states()
            totals.append(scale * weights.consistency * consistency(*states, network.projection(batch.task.target)))
    return torch.stack(totals).sum(), torch.stack([sums[place] for place in range(len(batches))])


def _weight(task: Task, weights: schema.Loss) -> float:
    return weights.denoising if task.denoises else weights.synthetic if task.synthetic else 1.0
