"""Some modules' parameters as one fp32 vector, so that an update costs a few calls instead of a few per tensor."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from m2scale.model.keys import ModuleKey

_ALIGNMENT = 8  # values; a GPU's fast loads need weights that start at a multiple of 16 bytes


class Part(NamedTuple):
    key: ModuleKey
    name: str
    parameter: nn.Parameter
    start: int
    end: int


class FlatParameters(nn.Module):
    """The vector holds the parameters in `first`, grouped by shape, then the embeddings, then the rest."""

    def __init__(
        self, modules: Mapping[ModuleKey, nn.Module], multiple_of: int = 1, first: Collection[Tensor] = ()
    ) -> None:
        super().__init__()
        leading = set(first)
        named = [(key, name, each) for key, module in modules.items() for name, each in module.named_parameters()]
        named.sort(key=lambda n: (0, *n[2].shape) if n[2] in leading else (1 if n[0].kind == "embedding" else 2,))
        self.parts: list[Part] = []
        end, stack = 0, None
        for key, name, each in named:
            start = end if each in leading and each.shape == stack else end + -end % _ALIGNMENT
            end, stack = start + each.numel(), each.shape
            self.parts.append(Part(key, name, each, start, end))
        self.leading = self.parts[: len(leading)]
        self.vector = nn.Parameter(named[0][2].new_zeros(end + -end % multiple_of))
        torch._foreach_copy_(self.views(self.vector.data), [part.parameter.data for part in self.parts])

    def views(self, vector: Tensor) -> list[Tensor]:
        return [vector[part.start : part.end].view(part.parameter.shape) for part in self.parts]

    def bind(self, dtype: torch.dtype) -> None:
        """Make the modules' parameters views of the vector, wherever that now is, or of its copy in lower precision."""
        self._working = self.vector.data.to(dtype)
        self.gradient = torch.zeros_like(self.vector.data)
        for part, value, total in zip(self.parts, self.views(self._working), self.views(self.gradient), strict=True):
            part.parameter.data = value
            part.parameter.main_grad = total  # type: ignore[attr-defined]  # the grouped layers add to it directly

    def refresh(self) -> None:
        """Copy the updated fp32 weights into the lower-precision ones, if there are any."""
        if self._working.dtype != self.vector.dtype:
            self._working.copy_(self.vector.data)

    def absorb_gradients(self) -> None:
        """Move what autograd has left on the parameters into the fp32 sum."""
        reached: list[Any] = [part.parameter for part in self.parts if part.parameter.grad is not None]
        if reached:
            torch._foreach_add_([each.main_grad for each in reached], [each.grad for each in reached])
        for each in reached:
            each.grad = None

    def clear_gradient(self) -> None:
        self.gradient.zero_()
