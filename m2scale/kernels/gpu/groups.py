"""How one launch serves many languages: runs of rows, and a table of where each run's own weights lie.

The weights are read in place, and their gradients are added straight to the fp32 sums that the optimizer reads. So
nothing is stacked, and autograd never sees a parameter.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from m2scale.kernels.layout import to_device

TILE_ROWS = 128


class Groups:
    """Runs of rows, back to back, that each have weights of their own."""

    def __init__(self, sizes: Sequence[int], device: torch.device) -> None:
        self.sizes, self._device = list(sizes), device
        self._tiles: dict[int, Tensor] = {}

    def tiles(self, rows: int = TILE_ROWS) -> Tensor:
        """[tiles, 3]: the group, first row and end of each piece, when every run is cut into pieces of `rows`."""
        if rows not in self._tiles:
            sizes = np.array(self.sizes)
            counts, ends = -(-sizes // rows), sizes.cumsum()
            group = np.repeat(np.arange(len(sizes)), counts)
            first = (ends - sizes - (counts.cumsum() - counts) * rows)[group] + np.arange(len(group)) * rows
            table = np.stack([group, first, np.minimum(first + rows, ends[group])], axis=1, dtype=np.int32)
            self._tiles[rows] = to_device(table, self._device)
        return self._tiles[rows]


class Weights(NamedTuple):
    """One linear layer, layer norm or token table of every group."""

    addresses: Tensor  # [groups, 4]: of the weight, the bias, and their gradients; each a multiple of 16
    rows: int  # of the weight


def addresses_of(module: torch.nn.Module) -> list[int]:
    """A row of `Weights.addresses`, with 0 for what the module lacks. FlatParameters sets `main_grad`."""
    parameters = module.weight, getattr(module, "bias", None)
    tensors = *parameters, *(getattr(each, "main_grad", None) for each in parameters)
    addresses = [tensor.data_ptr() if isinstance(tensor, Tensor) else 0 for tensor in tensors]
    assert not any(address % 16 for address in addresses)
    assert addresses[2] or not module.weight.requires_grad or module.weight.is_meta
    return addresses
