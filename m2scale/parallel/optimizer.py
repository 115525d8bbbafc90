"""The update of one engine's vector: each module is clipped by itself, then Muon and AdamW step."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from m2scale.config import schema
from m2scale.kernels.hardware import has_fast_bf16
from m2scale.parallel.flat import FlatParameters
from m2scale.parallel.muon import muon_step_

MOMENTS = ("exp_avg", "exp_avg_sq")  # Muon keeps its momentum in the first


class ModuleOptimizer(torch.optim.Optimizer):
    """Muon for the flat vector's leading matrices, and AdamW for the rest, with no host-device sync.

    Under ZeRO it holds one equal shard of the vector, number `part`, and `gather` joins all the replicas' shards.
    """

    def __init__(
        self, flat: FlatParameters, train: schema.Train, part: int, gather: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__(flat.parameters(), {"lr": 0.0})
        self._flat, self._train, self._part, self._gather = flat, train, part, gather
        self.keys = sorted({each.key for each in flat.parts})
        self.scale = 1.0  # undoes the loss scale and DeepSpeed's mean over replicas
        self.norms: Tensor | None = None  # each module's, at the last update and before clipping
        runs = [list(run) for _, run in groupby(flat.parts, lambda each: each.key)]
        self._runs = [(self.keys.index(run[0].key), run[0].start, run[-1].end) for run in runs]
        owners = torch.tensor([owner for owner, _, _ in self._runs], device=flat.vector.device)
        self._membership = (torch.arange(len(self.keys), device=owners.device)[:, None] == owners).float()
        stacks = [list(run) for _, run in groupby(flat.leading, lambda each: each.parameter.shape)]
        self._stacks = [(run[0].start, run[-1].end, run[0].parameter.shape) for run in stacks]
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
        if self._stacks:
            self._muon(gradient, rate)
        embeddings = self.local_slice(self._matrices_end, self._tables_end)
        self._adamw(gradient, embeddings, rate * self._train.embedding_rate)
        self._adamw(gradient, self.local_slice(self._tables_end, self._runs[-1][2]), rate)
        self.moments["step"] += 1

    def _clip(self, gradient: Tensor) -> None:
        runs = [gradient[self.local_slice(start, end)] for _, start, end in self._runs]
        squares = self._membership @ torch.stack(torch._foreach_norm(runs)).square().to(self._membership.device)
        self.norms = self._gather(squares).view(-1, len(self.keys)).sum(0).sqrt() * self.scale
        factors = ((self._train.clip_norm or torch.inf) / (self.norms + 1e-6)).clamp(max=1) * self.scale
        factors = factors.to(gradient.device)
        for run, (owner, _, _) in zip(runs, self._runs, strict=True):
            run.mul_(factors[owner])

    def _muon(self, gradient: Tensor, rate: float) -> None:
        span, train = self.local_slice(0, self._matrices_end), self._train
        momentum = self.moments["exp_avg"][span].lerp_(gradient[span], 1 - train.muon_momentum)
        gradient[span].lerp_(momentum, train.muon_momentum)  # Nesterov's look ahead
        whole = self._gather(gradient)
        in_bf16 = self._flat.leading[0].parameter.dtype == torch.bfloat16 and has_fast_bf16(whole.device)
        for start, end, shape in self._stacks:
            muon_step_(whole[start:end].view(-1, *shape), in_bf16)
        step = whole[self._part * len(gradient) :][span].to(gradient.device)
        self.weights[span].mul_(1 - rate * train.muon_decay).add_(step, alpha=-rate)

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
