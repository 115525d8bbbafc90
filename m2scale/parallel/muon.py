"""Muon for the matrices inside a module's layers, and AdamW for the rest, over the module's one vector.

Muon replaces a matrix's momentum with the nearest orthogonal matrix, so that rare directions learn as fast as common
ones. Its step is scaled to AdamW's size, and so the two share a learning rate.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from m2scale.config import schema

_ITERATIONS, _COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)
_ADAM_SIZE = 0.2  # the root mean square of a typical AdamW step, over its rate


def layer_matrices(module: nn.Module) -> dict[str, torch.Size]:
    """Those that Muon takes, with equal shapes side by side. Tables of tokens or queries are not among them."""
    shapes = {
        f"{name}.weight": part.weight.shape for name, part in module.named_modules() if isinstance(part, nn.Linear)
    }
    return dict(
        sorted(((n, shape) for n, shape in shapes.items() if n.startswith("layers.")), key=lambda item: item[1])
    )


def orthogonalize(matrices: Tensor) -> Tensor:
    """[count, rows, columns], each with its singular values moved to about 1 by Newton-Schulz steps.

    The steps are polynomials in X @ X.T, so they run on that smaller square, and touch X once. That needs fp32.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    (a, b, c), gram, product = _COEFFICIENTS, x @ x.mT, None
    for remaining in reversed(range(_ITERATIONS)):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor if product is None else factor @ product
        gram = factor @ gram @ factor if remaining else gram
    return product @ x


class Muon(torch.optim.Optimizer):
    """The vector starts with matrices of these `shapes`. Its state has AdamW's names; `exp_avg` is the momentum.

    Under ZeRO it sees one of equal parts of the vector, number `part`, and `gather` joins all the workers' parts.
    """

    def __init__(
        self,
        vector: Iterable[nn.Parameter],
        shapes: Sequence[torch.Size],
        train: schema.Train,
        part: int,
        gather: Callable[[Tensor], Tensor],
    ) -> None:
        super().__init__(vector, {"lr": 0.0})
        self._stacks = [(len(list(run)), *shape) for shape, run in groupby(shapes)]
        self._sizes = [count * rows * columns for count, rows, columns in self._stacks]
        self._train, self._part, self._gather = train, part, gather

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        train, rate, (weights,) = self._train, self.param_groups[0]["lr"], self.param_groups[0]["params"]
        state = self.state[weights]
        if not state:
            state |= {kind: torch.zeros_like(weights) for kind in ("exp_avg", "exp_avg_sq")}
            state["step"] = torch.zeros((), device=weights.device)
        first = self._part * len(weights)
        edge = min(max(0, sum(self._sizes) - first), len(weights))  # where this part's matrices end

        momentum = state["exp_avg"][:edge].lerp_(weights.grad[:edge], 1 - train.muon_momentum)
        weights.grad[:edge].lerp_(momentum, train.muon_momentum)  # Nesterov's look ahead
        update = self._updates(self._gather(weights.grad))[first : first + edge]
        weights[:edge].mul_(1 - rate * train.muon_decay).add_(update.to(weights.device), alpha=-rate)

        adamw(
            [weights[edge:]],
            [weights.grad[edge:]],
            [state["exp_avg"][edge:]],
            [state["exp_avg_sq"][edge:]],
            max_exp_avg_sqs=[],
            state_steps=[state["step"]],
            fused=True,
            amsgrad=False,
            beta1=train.adam_betas[0],
            beta2=train.adam_betas[1],
            lr=rate,
            weight_decay=train.weight_decay,
            eps=train.adam_epsilon,
            maximize=False,
        )

    def _updates(self, directions: Tensor) -> Tensor:
        """The whole vector's matrices, changed in place."""
        for stack, shape in zip(directions[: sum(self._sizes)].split(self._sizes), self._stacks, strict=True):
            torch.mul(orthogonalize(stack.view(shape)), _ADAM_SIZE * max(shape[1:]) ** 0.5, out=stack.view(shape))
        return directions
