"""One DeepSpeed engine per module, over the module's replica set. It reduces, clips and applies the gradient.

The forward and backward passes bypass the engine, since they cross modules. This leans on DeepSpeed's internals, so
its version is bounded, and tests/distributed compares the result with one plain process.
"""

import copy
import logging
import os
from dataclasses import dataclass
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.runtime.utils import clip_grad_norm_
from deepspeed.utils import groups
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.errors import UserError
from m2scale.parallel.flat import FlatParameters
from m2scale.parallel.muon import Muon, layer_matrices
from m2scale.parallel.team import Team

Tensors = dict[str, Tensor]
_MOMENTS = ("exp_avg", "exp_avg_sq")


def start_deepspeed(team: Team, precision: str) -> None:
    deepspeed.utils.logger.setLevel(logging.ERROR)
    if precision == "fp16" and not deepspeed.get_accelerator().is_fp16_supported():
        raise UserError("This worker's device cannot train in fp16. Use a GPU, or another train.precision.")
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # or a CPU run compiles it, for over a minute
    os.environ |= {"RANK": str(team.rank), "WORLD_SIZE": str(team.size), "LOCAL_RANK": str(team.device.index or 0)}
    deepspeed.init_distributed(dist.get_backend(), dist_init_required=False, verbose=False)


@dataclass(frozen=True)
class _Replicas:
    """DeepSpeed's `mpu`: data parallel over the replica set, and model parallel over this worker alone."""

    replicas: Any
    alone: Any

    def get_data_parallel_group(self) -> Any:
        return self.replicas

    def get_data_parallel_rank(self) -> int:
        return dist.get_rank(self.replicas)

    def get_data_parallel_world_size(self) -> int:
        return dist.get_world_size(self.replicas)

    def get_model_parallel_group(self) -> Any:
        return self.alone

    def get_model_parallel_rank(self) -> int:
        return 0

    def get_model_parallel_world_size(self) -> int:
        return 1


class Engine:
    """All of a module's holders must create it, step it and read its state together, in the global module order."""

    def __init__(
        self,
        module: nn.Module,
        holders: tuple[int, ...],
        team: Team,
        train: schema.Train,
        settings: dict[str, Any],
        precision: str,
    ) -> None:
        self.replicas, self._device = len(holders), team.device
        self._mpu = _Replicas(team.group(holders), team.group((team.rank,)))
        zero = settings.get("zero_optimization", {})
        self._offloads = (zero.get("offload_optimizer") or {}).get("device") == "cpu"
        self._partitioned = zero.get("stage") == 1 and (self.replicas > 1 or self._offloads)
        initial = {name: part.detach() for name, part in module.named_parameters()}
        matrices = layer_matrices(module) if train.optimizer == "muon" else {}
        # ZeRO aligns partitions to two elements; padded like this, they are all the same size.
        self._flat = FlatParameters(module, 2 * self.replicas if self._partitioned else 1, matrices).to(team.device)
        self._optimizer = self._choose_optimizer(list(matrices.values()), train)
        full_settings = self._settings(settings, train, precision)
        self._engine = deepspeed.initialize(
            model=self._flat, optimizer=self._optimizer, mpu=self._mpu, config=full_settings, dist_init_required=False
        )[0]
        self._engine.enable_backward_allreduce = self.replicas > 1 or self._partitioned
        self._engine.clip_fp32_gradients = self._clip_and_remember
        self._flat.bind()
        self.load(initial, {})  # DeepSpeed took its master weights from the rounded ones

    def _choose_optimizer(self, matrices: list[torch.Size], train: schema.Train) -> torch.optim.Optimizer:
        vector = self._flat.parameters()
        if not matrices:
            return torch.optim.AdamW(vector, 0.0, train.adam_betas, train.adam_epsilon, train.weight_decay, fused=True)
        part = self._mpu.get_data_parallel_rank() if self._partitioned else 0
        return Muon(vector, matrices, train, part, self._gathered)

    def _settings(self, given: dict[str, Any], train: schema.Train, precision: str) -> dict[str, Any]:
        settings: dict[str, Any] = copy.deepcopy(given) | {
            "train_micro_batch_size_per_gpu": 1,
            "managed_gradient_accumulation": False,
            "gradient_clipping": train.clip_norm,
            "bf16": {"enabled": precision == "bf16"},
            "fp16": {"enabled": precision == "fp16", "loss_scale": 1},  # static: `step` sets the scale of all engines
            "prescale_gradients": not self._partitioned,  # divide before summing, so that the sum cannot overflow
            "zero_force_ds_cpu_optimizer": False,  # DeepSpeed's own needs a compiler
            "zero_allow_untested_optimizer": True,  # Muon knows about partitions
        }
        if not self._partitioned:
            return settings | {"zero_optimization": {"stage": 0}}
        size = self._flat.vector.numel()
        buckets = {"reduce_bucket_size": size, "allgather_bucket_size": size}
        # Both of these rely on hooks in engine.forward, which is never called.
        settings["zero_optimization"] |= buckets | {"contiguous_gradients": False, "overlap_comm": False}
        return settings

    def _clip_and_remember(self) -> None:
        """What DeepSpeed does in fp32, where it alone drops the norm."""
        engine = self._engine
        engine._global_grad_norm = clip_grad_norm_(self._flat.parameters(), engine.gradient_clipping(), mpu=self._mpu)

    @property
    def gradient_norm(self) -> float | None:
        """Of the last update, summed over the replicas and before clipping. DeepSpeed may need clipping on for it."""
        norm = self._engine.get_global_grad_norm()
        return float(norm) if norm else None

    def collect_gradient(self) -> Tensor:
        """This worker's part of the gradient, scaled so that DeepSpeed's mean over the replicas is the sum."""
        gradient = self._flat.collect_gradient()
        return gradient.mul_(self.replicas) if self.replicas > 1 else gradient

    def discard_gradient(self) -> None:
        self._flat.vector.grad = None

    def step(self, learning_rate: float, loss_scale: float) -> None:
        groups.mpu = self._mpu  # without ZeRO, an engine looks its group up in this global at every step
        self._optimizer.param_groups[0]["lr"] = learning_rate
        optimizer = self._engine.optimizer
        if self._engine.fp16_enabled():
            (optimizer.loss_scaler if self._partitioned else optimizer.loss_scale_config).cur_scale = loss_scale
        if self._offloads:
            optimizer.setup_buckets()
        self._engine.step()

    @property
    def _master(self) -> Tensor:
        """The fp32 weights that the optimizer updates: all of them, or this worker's ZeRO partition."""
        return self._optimizer.param_groups[0]["params"][0]

    def weights(self) -> Tensors:
        return self._whole(self._master)

    def optimizer_state(self) -> Tensors:
        """The optimizer's state by parameter name; empty before the module's first update."""
        if not (state := self._optimizer.state.get(self._master)):
            return {}
        moments = {f"{kind}.{name}": part for kind in _MOMENTS for name, part in self._whole(state[kind]).items()}
        return moments | {"step": state["step"].cpu()}

    def load(self, weights: Tensors, optimizer_state: Tensors) -> None:
        vector = self._flat.join(weights)
        self._flat.vector.data.copy_(vector)
        self._master.data.copy_(self._own_part(vector))
        self._optimizer.state.pop(self._master, None)
        if optimizer_state:
            state = {"step": optimizer_state["step"].to(self._master.device, copy=True)}
            for kind in _MOMENTS:
                moment = self._flat.join({name: optimizer_state[f"{kind}.{name}"] for name in weights})
                state[kind] = self._own_part(moment).to(self._master.device, copy=True)
            self._optimizer.state[self._master] = state

    def _own_part(self, vector: Tensor) -> Tensor:
        return vector.chunk(self.replicas)[self._mpu.get_data_parallel_rank()] if self._partitioned else vector

    def _gathered(self, own: Tensor) -> Tensor:
        if not self._partitioned:
            return own
        parts = [torch.empty_like(own, device=self._device) for _ in range(self.replicas)]
        dist.all_gather(parts, own.to(self._device), group=self._mpu.replicas)
        return torch.cat(parts)

    def _whole(self, own: Tensor) -> Tensors:
        parts = self._flat.split(self._gathered(own.detach()))
        return {name: part.to("cpu", copy=True) for name, part in parts.items()}
