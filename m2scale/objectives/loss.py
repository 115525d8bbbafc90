"""The loss of several batches, run together."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from m2scale.data.sentences import Sentences
from m2scale.kernels.layout import to_device
from m2scale.kernels.vocabulary import projected_loss
from m2scale.model.network import Network, by_language
from m2scale.model.packed import Packed
from m2scale.objectives.batches import Batch
from m2scale.vocab import END


def cross_entropy(network: Network, batches: Sequence[Batch], smoothing: float, scale: float) -> tuple[Tensor, Tensor]:
    """`scale` × the loss summed over all target tokens, and each batch's own unscaled sum: [] and [batches]."""
    memories = network.encode([batch.task.source for batch in batches], [batch.source for batch in batches])
    totals: list[Tensor] = []
    sums: dict[int, Tensor] = {}
    for language, places in by_language(batch.task.target for batch in batches).items():
        target = Sentences.join([batches[place].target for place in places])
        states = network.decode(language, target, Packed.join([memories[place] for place in places])).states
        tokens = [batches[place].target_tokens for place in places]
        labels, weights = np.zeros(len(states), np.int64), np.zeros(len(states), np.float32)
        labels[: sum(tokens)], weights[: sum(tokens)] = target.followed_by(END).tokens, scale
        rows = to_device(labels, states.device), to_device(weights, states.device)
        total, losses = projected_loss(states, network.projection(language), *rows, smoothing)
        totals.append(total)
        sums |= {place: part.sum() for place, part in zip(places, losses[: sum(tokens)].split(tokens), strict=True)}
    return torch.stack(totals).sum(), torch.stack([sums[place] for place in range(len(batches))])
