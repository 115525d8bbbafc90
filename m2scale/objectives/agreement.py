"""Losses that make the two sides of a parallel pair look alike to a decoder."""

import torch
import torch.nn.functional as F
from torch import Tensor

from m2scale.kernels.layout import filled
from m2scale.model.packed import Memory

BLOCK_ROWS = 16  # sentences are compared within such blocks, so micro-batches are cut only between them
_TEMPERATURE = 0.2
_LEAST_NORM = 0.1  # a block of equal sentences has no direction, and must get no huge gradient


def alignment(follower: Memory, guide: Memory, weights: Tensor) -> Tensor:
    """InfoNCE: each sentence's memory should be nearer to its translation's than to its neighbours'.

    Only the follower moves: pulling the hub towards the other languages costs supervised quality.
    The result is the sum over sentences, each times its weight: [sentences].
    """
    ours, theirs = (memory.real_states().float().reshape(len(weights), -1) for memory in (follower, guide))
    totals = []
    for *sides, weight in zip(*(rows.split(BLOCK_ROWS) for rows in (ours, theirs.detach(), weights)), strict=True):
        first, second = (F.normalize(side - side.mean(0), dim=1, eps=_LEAST_NORM) for side in sides)
        similarity = first @ second.T / _TEMPERATURE
        totals.append(-(similarity.log_softmax(0).diag() + similarity.log_softmax(1).diag()) @ weight / 2)
    return torch.stack(totals).sum()


def consistency(translating: Tensor, copying: Tensor, projection: Tensor) -> Tensor:
    """KL(p(target | source) ‖ p(target | target)), summed over tokens, from the decoder's states: [tokens, width]."""
    filler = (0, 0, 0, filled(len(copying)) - len(copying))  # keeps shapes few; zero rows agree, so they add nothing
    first, second = ((F.pad(states, filler) @ projection.T).float().log_softmax(1) for states in (translating, copying))
    return (first.exp() * (first - second)).sum()
