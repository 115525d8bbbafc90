"""A low-rank change to each matrix of a frozen module (LoRA, Hu et al. 2022), for a domain or an added language.

For translation the change is added once, as the module loads, so it costs no speed.
"""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from m2scale.kernels.linear import Linear
from m2scale.model.specs import TOKEN_TABLES


class _Factors(nn.Module):
    def __init__(self, rows: int, columns: int, rank: int, new_rows: int = 0) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(columns, rank, bias=False), nn.Linear(rank, rows, bias=False)
        nn.init.normal_(self.down.weight, std=rank**-0.5)
        nn.init.zeros_(self.up.weight)
        self.new_rows = nn.Parameter(torch.zeros(new_rows, columns)) if new_rows else None

    def forward(self, matrix: Tensor) -> Tensor:
        changed = matrix.addmm(self.up.weight, self.down.weight)
        return changed if self.new_rows is None else torch.cat([changed, self.new_rows])


class _ChangedLinear(Linear):
    """A frozen layer with its factors run beside it, so that no changed copy or gradient of its matrix is made."""

    def __init__(self, frozen: Linear, factors: _Factors) -> None:
        nn.Module.__init__(self)
        self.weight, self.bias, self.factors = frozen.weight, frozen.bias, factors

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).addmm_(self.factors.down(x), self.factors.up.weight.T)


class LowRankChange(nn.Module):
    """The LoRA factors of one frozen module. A token table also gets rows for the pack's new pieces."""

    def __init__(self, matrices: Mapping[str, tuple[int, int]], rank: int, new_tokens: int) -> None:
        super().__init__()
        self._names = [name for name in matrices if name not in TOKEN_TABLES]
        self.layers = nn.ModuleList(_Factors(*matrices[name], rank) for name in self._names)
        self.table_name = next((name for name in TOKEN_TABLES if name in matrices), None)
        self.table = _Factors(*matrices[self.table_name], rank, new_tokens) if self.table_name else None

    def applied_to(self, base: nn.Module) -> Any:
        """A shallow copy of `base` whose matrices include the low-rank updates. `base` stays as it is."""
        factors = dict(zip([*self._names, self.table_name], [*self.layers, self.table], strict=True))

        def changed(module: Any, path: str) -> nn.Module:
            view, parameters = copy.copy(module), module._parameters
            view.training = self.training
            view._parameters = {n: f(each) if (f := factors.get(path + n)) else each for n, each in parameters.items()}
            view._modules = {name: changed(child, f"{path}{name}.") for name, child in module._modules.items()}
            return view

        return changed(base, "")

    def beside(self, base: nn.Module) -> Any:
        """A shallow copy of a stack of layers that computes what `applied_to`'s does, and shares all its weights."""
        factors: dict[str, Any] = dict(zip(self._names, self.layers, strict=True))

        def changed(module: Any, path: str) -> nn.Module:
            if f"{path}weight" in factors:
                return _ChangedLinear(module, factors[f"{path}weight"])
            view = copy.copy(module)
            view.training = self.training
            view._modules = {name: changed(child, f"{path}{name}.") for name, child in module._modules.items()}
            return view

        return changed(base, "")
