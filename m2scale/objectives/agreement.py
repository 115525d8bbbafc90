"""Losses that make the two sides of a parallel pair look alike to a decoder."""

import os

import torch
import torch.nn.functional as F
from torch import Tensor

from m2scale.model.packed import Memory

BLOCK_ROWS = 16  # sentences are compared within such blocks, so micro-batches are cut only between them
_TEMPERATURE = float(os.environ.get("TEMP", 0.2))
KIND = os.environ.get("KIND", "contrast")


def alignment(source: Memory, target: Memory, tokens: Tensor) -> Tensor:
    first, second = (m.real_states().float().view(len(m.layout), -1, m.states.shape[1]) for m in (source, target))
    total = []
    for a, b, w in zip(first.split(BLOCK_ROWS), second.split(BLOCK_ROWS), tokens.split(BLOCK_ROWS), strict=True):
        if KIND == "pooled":
            a, b = a.mean(1, keepdim=True), b.mean(1, keepdim=True)
        if KIND == "cosine":
            centre = (a.mean(0) + b.mean(0)) / 2
            total.append((1 - F.cosine_similarity(a - centre, b - centre, dim=2)).mean(1) @ w)
            continue
        a, b = (F.normalize((x - x.mean(0)).flatten(1), dim=1) for x in (a, b))
        s = a @ b.T / _TEMPERATURE
        total.append(-(s.log_softmax(0).diag() + s.log_softmax(1).diag()) @ w / 2)
    return torch.stack(total).sum()


def consistency(translating: Tensor, copying: Tensor, projection: Tensor) -> Tensor:
    """KL(p(target | source) ‖ p(target | target)), summed over tokens, from the decoder's states: [tokens, width]."""
    first, second = ((states @ projection.T).float().log_softmax(1) for states in (translating, copying))
    return (first.exp() * (first - second)).sum()
