"""A module's parameters as one vector, so that an update costs a few calls instead of a few per tensor."""

from collections.abc import Iterable, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class FlatParameters(nn.Module):
    def __init__(self, module: nn.Module, multiple_of: int = 1, first: Iterable[str] = ()) -> None:
        super().__init__()
        self._parts = {name: module.get_parameter(name) for name in first} | dict(module.named_parameters())
        self._sizes = [part.numel() for part in self._parts.values()]
        self._padding = -sum(self._sizes) % multiple_of
        self.vector = nn.Parameter(self.join(self._parts).detach())

    def join(self, tensors: Mapping[str, Tensor]) -> Tensor:
        vector = torch.cat([tensors[name].reshape(-1) for name in self._parts])
        return F.pad(vector, (0, self._padding)) if self._padding else vector

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        pieces = vector[: sum(self._sizes)].split(self._sizes)
        return {name: piece.view(part.shape) for (name, part), piece in zip(self._parts.items(), pieces, strict=True)}

    def bind(self) -> None:
        """Make the module's parameters views of the vector, wherever and in whatever precision that now is."""
        for name, view in self.split(self.vector.data).items():
            self._parts[name].data = view

    def collect_gradient(self) -> Tensor:
        """Move the parameters' gradients to the vector. A holder that did not run the module contributes zeros."""
        parts = self._parts.items()
        self.vector.grad = self.join({name: torch.zeros_like(p) if p.grad is None else p.grad for name, p in parts})
        for part in self._parts.values():
            part.grad = None
        return self.vector.grad
