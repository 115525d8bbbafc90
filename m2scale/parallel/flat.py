"""Some modules' parameters as one fp32 vector, so that an update costs a few calls instead of a few per tensor."""

from collections.abc import Collection, Mapping
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor, nn

from m2scale.model.keys import ModuleKey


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
        edges = [0, *accumulate(each.numel() for _, _, each in named)]
        self.parts = [Part(*each, *span) for each, *span in zip(named, edges, edges[1:], strict=False)]
        self.leading = self.parts[: len(leading)]
        padding = named[0][2].new_zeros(-edges[-1] % multiple_of)
        self.vector = nn.Parameter(torch.cat([*(each.detach().flatten() for _, _, each in named), padding]))

    def views(self, vector: Tensor) -> list[Tensor]:
        return [vector[part.start : part.end].view(part.parameter.shape) for part in self.parts]

    def bind(self, dtype: torch.dtype) -> None:
        """Make the modules' parameters views of the vector, wherever that now is, or of its copy in lower precision."""
        self._working = self.vector.data.to(dtype)
        for part, view in zip(self.parts, self.views(self._working), strict=True):
            part.parameter.data = view
        self.gradient = torch.zeros_like(self.vector.data)
        self._gradients, self._is_zero = self.views(self.gradient), True

    def refresh(self) -> None:
        """Copy the updated fp32 weights into the lower-precision ones, if there are any."""
        if self._working.dtype != self.vector.dtype:
            self._working.copy_(self.vector.data)

    def absorb_gradients(self) -> None:
        """Move what a backward pass has left on the parameters into the fp32 sum."""
        sums, grads = [], []
        for part, total in zip(self.parts, self._gradients, strict=True):
            if part.parameter.grad is not None:
                sums.append(total)
                grads.append(part.parameter.grad)
                part.parameter.grad = None
        if not grads:
            return
        if self._is_zero:
            torch._foreach_copy_(sums, grads)
        else:  # a GPU adds lists in one launch only if they are of one precision
            pieces = torch.cat([grad.flatten() for grad in grads]).float().split([grad.numel() for grad in grads])
            torch._foreach_add_([total.view(-1) for total in sums], pieces)
        self._is_zero = False

    def clear_gradient(self) -> None:
        self.gradient.zero_()
        self._is_zero = True
