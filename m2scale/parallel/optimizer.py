"""The update of one engine's vector: each module is clipped by itself, then Muon and AdamW step."""

from collections.abc import Callable
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from m2scale.config import schema
from m2scale.kernels.hardware import has_fast_bf16
from m2scale.parallel.flat import FlatParameters
from m2scale.parallel.muon import orthogonalize, step_size

MOMENTS = ("exp_avg", "exp_avg_sq")  # Muon keeps its momentum in the first
_STACK_VALUES = 1 << 25  # that are orthogonalized at once, which bounds the temporaries


class _Stack(NamedTuple):
    """Neighbouring matrices of one shape in the vector."""

    start: int
    end: int
    shape: torch.Size
    is_divided: bool  # it is one matrix, which lies in several replicas' shards


class ModuleOptimizer(torch.optim.Optimizer):
    """Muon for the flat vector's leading matrices, and AdamW for the rest, with no host-device sync.

    Under ZeRO it holds one equal shard of the vector, number `part`, and `total` sums a tensor over the replicas.
    """

    def __init__(self, flat: FlatParameters, train: schema.Train, part: int, total: Callable[[Tensor], Tensor]) -> None:
        super().__init__(flat.parameters(), {"lr": 0.0})
        self._flat, self._train, self._part, self._total = flat, train, part, total
        self.keys = sorted({each.key for each in flat.parts})
        self.scale = 1.0  # undoes the loss scale and DeepSpeed's mean over replicas
        self.norms: Tensor | None = None  # each module's, at the last update and before clipping
        self._runs = [next(run) for _, run in groupby(flat.parts, lambda each: each.key)]  # the first part of each
        self._owners = torch.tensor([self.keys.index(run.key) for run in self._runs], device=flat.vector.device)
        self._membership = (torch.arange(len(self.keys), device=self._owners.device)[:, None] == self._owners).float()
        self._matrices_end = flat.leading[-1].end if flat.leading else 0
        self._tables_end = max([self._matrices_end, *(e.end for e in flat.parts if e.key.kind == "embedding")])

    @property
    def weights(self) -> Tensor:
        """The whole vector or, under ZeRO, this worker's shard."""
        return self.param_groups[0]["params"][0]

    @property
    def moments(self) -> dict[str, Tensor]:
        state = self.state[self.weights]
        if not state:
            state |= {kind: torch.zeros_like(self.weights.data) for kind in MOMENTS}
            state["step"] = torch.zeros((), device=self.weights.device)
        return state

    def local_slice(self, start: int, end: int) -> slice:
        """The part of this worker's shard that lies in vector[start:end]."""
        size = len(self.weights)
        return slice(*(min(max(0, edge - self._part * size), size) for edge in (start, end)))

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        gradient, rate = self.weights.grad, self.param_groups[0]["lr"]
        assert gradient is not None
        self._clip(gradient)
        if self._flat.leading:
            self._muon(gradient, rate)
        embeddings = self.local_slice(self._matrices_end, self._tables_end)
        self._adamw(gradient, embeddings, rate * self._train.embedding_rate)
        self._adamw(gradient, self.local_slice(self._tables_end, self._flat.parts[-1].end), rate)
        self.moments["step"] += 1

    @cached_property
    def _run_sizes(self) -> list[int]:
        edges = [self.local_slice(run.start, run.start).start for run in self._runs]
        return [end - start for start, end in pairwise([*edges, len(self.weights)])]

    @cached_property
    def _stacks(self) -> list[_Stack]:
        """The divided ones come first, so that no replica waits for another's own work."""
        size, stacks = len(self.weights), []
        places = groupby(self._flat.leading, lambda e: (e.parameter.shape, e.start // size, (e.end - 1) // size))
        for (shape, first_shard, last_shard), run in places:
            parts, count = list(run), max(1, _STACK_VALUES // shape.numel())
            pieces = (parts[first : first + count] for first in range(0, len(parts), count))
            stacks += [_Stack(own[0].start, own[-1].end, shape, first_shard != last_shard) for own in pieces]
        return sorted(stacks, key=lambda stack: not stack.is_divided)

    def _clip(self, gradient: Tensor) -> None:
        runs = gradient.split(self._run_sizes)
        squares = self._membership @ torch.stack(torch._foreach_norm(runs)).square().to(self._membership.device)
        self.norms = self._total(squares).sqrt() * self.scale
        factors = ((self._train.clip_norm or torch.inf) / (self.norms + 1e-6)).clamp(max=1) * self.scale
        torch._foreach_mul_(runs, factors.index_select(0, self._owners).to(gradient.device).unbind())

    def _muon(self, gradient: Tensor, rate: float) -> None:
        """Each replica orthogonalizes the matrices of its own shard, on the compute device."""
        span, train, device = self.local_slice(0, self._matrices_end), self._train, self._owners.device
        momentum = self.moments["exp_avg"][span].lerp_(gradient[span], 1 - train.muon_momentum)
        gradient[span].lerp_(momentum, train.muon_momentum)  # Nesterov's look ahead
        self.weights[span].mul_(1 - rate * train.muon_decay)
        in_bf16 = self._flat.leading[0].parameter.dtype == torch.bfloat16 and has_fast_bf16(device)
        for start, end, shape, is_divided in self._stacks:
            local = self.local_slice(start, end)
            first = max(0, self._part * len(gradient) - start)
            held, ahead = slice(first, first + local.stop - local.start), gradient[local].to(device)
            if is_divided:
                whole = ahead.new_zeros(end - start)
                whole[held] = ahead
                ahead = self._total(whole)
            if local.start < local.stop:
                step = orthogonalize(ahead.view(-1, *shape), in_bf16).flatten()[held]
                self.weights[local].add_(step.to(gradient.device), alpha=-rate * step_size(shape))

    def _adamw(self, gradient: Tensor, span: slice, rate: float) -> None:
        if span.start == span.stop:
            return
        train, moments = self._train, self.moments
        adamw(
            [self.weights[span]],
            [gradient[span]],
            [moments["exp_avg"][span]],
            [moments["exp_avg_sq"][span]],
            max_exp_avg_sqs=[],
            state_steps=[moments["step"].clone()],
            fused=True,
            amsgrad=False,
            beta1=train.adam_betas[0],
            beta2=train.adam_betas[1],
            lr=rate,
            weight_decay=train.weight_decay,
            eps=train.adam_epsilon,
            maximize=False,
        )
