"""The loss of several batches, run together."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from m2scale.data.sentences import Sentences
from m2scale.model.context import Context, with_context
from m2scale.model.network import LanguageBatch, Network, by_language
from m2scale.model.packed import Memory
from m2scale.tasks.task import Batch, ForwardPass, TargetEncoding, Term


class Losses(NamedTuple):
    total: Tensor  # []: to differentiate
    parts: list[dict[str, Tensor]]  # for each batch, without gradients: its decoder's loss, and its terms' by name


def total_loss(network: Network, batches: Sequence[Batch], smoothing: float, scale: float) -> Losses:
    """The weighted sum of all losses, times `scale`. A decoder's loss is reported under its task's kind."""
    memories, target_encodings = _encode(network, batches)
    totals, parts = [], [dict[str, Tensor]() for _ in batches]
    groups, by_target = by_language(batch.task.target for batch in batches), {}
    for language, indices in groups.items():
        group = [batches[index] for index in indices]
        weights = np.repeat([scale * batch.task.weight for batch in group], [len(batch.target) for batch in group])
        target = Sentences.join([batch.target for batch in group])
        seeds = np.hstack([np.empty(0, np.int64), *(batch.seeds for batch in group if batch.seeds is not None)])
        by_target[language] = LanguageBatch(target, [memories[index] for index in indices], weights, seeds)
    forwards: dict[Term, dict[int, ForwardPass]] = defaultdict(dict)
    for language, result in network.training_losses(by_target, smoothing).items():
        indices = groups[language]
        rows = [len(batches[index].target) for index in indices]
        totals.append(result.total)
        for index, losses, decoded in zip(indices, result.losses.split(rows), result.states.split(rows), strict=True):
            batch = batches[index]
            forward = ForwardPass(network, memories[index], target_encodings.get(index), decoded, losses)
            parts[index][batch.task.kind] = losses.sum()
            for term in batch.task.terms:
                forwards[term][index] = forward
    for term, by_index in forwards.items():
        losses_by_index = zip(
            by_index, term.losses([batches[n] for n in by_index], list(by_index.values())), strict=True
        )
        if found := {index: loss for index, loss in losses_by_index if loss is not None}:
            totals.append(scale * torch.stack(list(found.values())).sum())
            for index, loss in found.items():
                parts[index][term.name] = loss.detach()
    return Losses(torch.stack(totals).sum(), parts)


def _encode(network: Network, batches: Sequence[Batch]) -> tuple[list[Memory], dict[int, Memory]]:
    """The memory of each source and, by batch, of the targets that a term needs encoded."""
    sources = [(batch.task.source, batch.source) for batch in batches]
    targets: dict[TargetEncoding, dict[int, tuple[str, Sentences]]] = {kind: {} for kind in TargetEncoding}
    for n, batch in enumerate(batches):
        targets[batch.task.needs.target_encoding][n] = batch.task.target, batch.target
    learning, fixed = targets[TargetEncoding.LEARNING], targets[TargetEncoding.FIXED]
    memories = network.model_config.pack_kind.encode(network, *zip(*sources, *learning.values(), strict=True))
    target_encodings = dict(zip(learning, memories[len(batches) :], strict=True))
    if fixed:
        with torch.no_grad():
            target_encodings.update(zip(fixed, network.encode(*zip(*fixed.values(), strict=True)), strict=True))
    if network.model_config.pack_kind.has_context_encoder:
        for n, batch in enumerate(batches):
            given = batch.task.source, batch.task.target, batch.source, batch.extras, batch.target, batch.seeds
            memories[n] = with_context(network, memories[n], Context(network.without_pack, *given))
    return memories[: len(batches)], target_encodings
