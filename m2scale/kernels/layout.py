"""Where sentences lie in a matrix of packed tokens."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor


def filled(rows: int) -> int:
    """The rows of a matrix that holds this many tokens: one of eight sizes between two powers of two.

    oneDNN compiles a kernel for each new shape, at about 1 ms and 0.6 MB, and keeps only the last 1,024.
    """
    multiple = max(32, 1 << max(0, rows.bit_length() - 4))
    return -(-rows // multiple) * multiple


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device, non_blocking=True)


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

    @classmethod
    def of(cls, lengths: np.ndarray) -> "Layout":
        """Sentences back to back from row 0."""
        lengths = lengths.astype(np.int64)
        return cls(np.cumsum(lengths) - lengths, lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def tokens(self) -> int:
        return int(self.lengths.sum())

    def select(self, sentences: np.ndarray) -> "Layout":
        """Some of the sentences, where they lie now."""
        return Layout(self.starts[sentences], self.lengths[sentences])

    def positions(self) -> np.ndarray:
        """Each token's position in its sentence."""
        return np.arange(self.tokens) - np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)

    def sums(self, values: Tensor) -> Tensor:
        """[rows] → [sentences], for sentences that lie back to back."""
        owners = to_device(np.repeat(np.arange(len(self)), self.lengths), values.device)
        return values.new_zeros(len(self)).index_add_(0, owners, values[: self.tokens])

    def padding(self, device: torch.device) -> Padding:
        if device not in self._paddings:
            columns = np.arange(self.lengths.max())
            real = columns < self.lengths[:, None]
            rows = self.starts[:, None] + columns * real
            self._paddings[device] = Padding(*(to_device(part, device) for part in (rows, real, np.flatnonzero(real))))
        return self._paddings[device]
