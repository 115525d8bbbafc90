"""Rotary position embeddings (Su et al. 2021), in the form that the `norm_rotate` kernel takes."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from m2scale.kernels.layout import Layout, to_device

ROTARY_BASE = 1000  # stored models depend on it


def rotary_frequencies(head_width: int) -> np.ndarray:
    """The angle by which each pair of a head's values turns from one position to the next."""
    return ROTARY_BASE ** -(np.arange(0, head_width, 2) / head_width)


def rotations_between(start: int, stop: int, head_width: int, device: torch.device) -> Tensor:
    """[stop - start, head_width]: the cosine and sine of each pair's angle, at each of these positions."""
    return _table(1 << stop.bit_length(), head_width, device)[start:stop]


@lru_cache(maxsize=2)  # the layers of a stack ask for the same layout in turn
def token_rotations(layout: Layout, head_width: int, device: torch.device) -> Tensor:
    """[tokens, head_width]: the rotation of each token, by its position in its sentence."""
    table = rotations_between(0, int(layout.lengths.max()), head_width, device)
    return table.index_select(0, to_device(layout.positions(), device))


@lru_cache(maxsize=64)
def _table(positions: int, head_width: int, device: torch.device) -> Tensor:
    angles = np.arange(positions)[:, None] * rotary_frequencies(head_width)
    pairs = np.stack([np.cos(angles), np.sin(angles)], axis=2, dtype=np.float32)
    return to_device(pairs.reshape(positions, head_width), device)
