"""Where sentences lie in a matrix of packed tokens."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from m2scale.cpu_info import cpu_has_avx512

_BLOCK_ROWS, _MOST_PADDING = 32, 1.5


def filled(rows: int) -> int:
    """The rows of a matrix that holds this many tokens: one of 8 sizes between two powers of two, or of 32.

    oneDNN compiles a kernel for each new shape, at about 1 ms and 0.6 MB, and keeps only the last 1,024. Training uses
    it only with AVX-512, and elsewhere wastes less with more sizes.
    """
    multiple = max(_BLOCK_ROWS, 1 << max(0, rows.bit_length() - (4 if cpu_has_avx512() else 6)))
    return -(-rows // multiple) * multiple


def to_device(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.pin_memory()  # or the copy waits for the GPU
    return tensor.to(device, non_blocking=True)


def similar_lengths(lengths: np.ndarray) -> list[np.ndarray]:
    """The indices, in classes that padding to their longest makes at most half as large again."""
    if len(lengths) * lengths.max() <= _MOST_PADDING * lengths.sum():
        return [np.arange(len(lengths))]
    classes = np.ceil(np.log(np.maximum(lengths, 1)) / np.log(_MOST_PADDING))
    return [np.flatnonzero(classes == each) for each in np.unique(classes)]


@dataclass(frozen=True, eq=False)
class Padding:
    """How to go between packed rows and a [sentences, longest] grid."""

    rows: Tensor  # [sentences, longest]: the packed row of each cell
    real: Tensor  # [sentences, longest]: whether the cell holds a token
    cells: Tensor  # [tokens]: the grid cell of each token


@dataclass(frozen=True, eq=False)
class Layout:
    """Sentence i takes rows starts[i] to starts[i] + lengths[i]. It lives on the host, so no GPU is asked for sizes."""

    starts: np.ndarray
    lengths: np.ndarray
    _paddings: dict[torch.device, Padding] = field(default_factory=dict)
    _bounds: dict[torch.device, tuple[Tensor, Tensor]] = field(default_factory=dict)

    @classmethod
    def of(cls, lengths: np.ndarray) -> "Layout":
        """Sentences back to back from row 0."""
        lengths = lengths.astype(np.int64)
        return cls(np.cumsum(lengths) - lengths, lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def tokens(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def is_back_to_back(self) -> bool:
        return np.array_equal(self.starts, np.cumsum(self.lengths) - self.lengths)

    def select(self, sentences: np.ndarray) -> "Layout":
        """Some of the sentences, where they lie now."""
        return Layout(self.starts[sentences], self.lengths[sentences])

    def positions(self) -> np.ndarray:
        """Each token's position in its sentence."""
        return np.arange(self.tokens) - np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)

    def row_ids(self) -> np.ndarray:
        """Each token's sentence."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def rows(self) -> np.ndarray:
        """Each token's row."""
        return np.repeat(self.starts, self.lengths) + self.positions()

    def sums(self, values: Tensor) -> Tensor:
        """[rows, …] → [sentences, …], for sentences that lie back to back."""
        owners = to_device(self.row_ids(), values.device)
        return values.new_zeros(len(self), *values.shape[1:]).index_add_(0, owners, values[: self.tokens])

    def bounds(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """The starts with the last sentence's end, and the lengths, as flash attention takes them."""
        if device not in self._bounds:
            edges = np.append(self.starts, self.starts[-1] + self.lengths[-1])
            both = to_device(np.concatenate([edges, self.lengths]).astype(np.int32), device)
            self._bounds[device] = both[: len(edges)], both[len(edges) :]
        return self._bounds[device]

    def padding(self, device: torch.device) -> Padding:
        if device not in self._paddings:
            columns = np.arange(self.lengths.max())
            real = columns < self.lengths[:, None]
            rows = self.starts[:, None] + columns * real
            self._paddings[device] = Padding(*(to_device(part, device) for part in (rows, real, np.flatnonzero(real))))
        return self._paddings[device]
