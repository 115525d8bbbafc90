"""One DeepSpeed engine per bundle of modules, over their replica set. It reduces the gradient and applies it.

An engine always works in fp32, so that gradients are summed in it; the modules compute with a copy of its weights.
The forward and backward passes bypass the engine, since they cross modules. This leans on DeepSpeed's internals, so
its version is bounded, and tests/distributed compares the result with one plain process.
"""

import copy
import logging
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.errors import UserError
from m2scale.model.keys import ModuleKey
from m2scale.parallel.communicator import Communicator
from m2scale.parallel.flat import FlatParameters
from m2scale.parallel.muon import layer_matrices
from m2scale.parallel.optimizer import MOMENTS, ModuleOptimizer
from m2scale.parallel.presets import zero_of

# DeepSpeed's autotuner, which nothing here uses, imports MLflow if it can, and that takes over a second.
_mlflow = sys.modules.setdefault("mlflow", None)  # type: ignore[arg-type]
try:
    import deepspeed
    from deepspeed.runtime.zero import stage_1_and_2
    from deepspeed.utils import groups
finally:
    if _mlflow is None:
        del sys.modules["mlflow"]

Tensors = dict[str, Tensor]
_GATHERED_VALUES = 1 << 22  # of all replicas together, on a GPU at a time


def start_deepspeed(comm: Communicator, precision: str) -> None:
    deepspeed.utils.logger.setLevel(logging.ERROR)
    if precision == "fp16" and not deepspeed.get_accelerator().is_fp16_supported():
        raise UserError("This worker's device cannot train in fp16. Use a GPU, or another train.precision.")
    deepspeed.ops.__compatible_ops__ = {}  # or it probes the compilers, and a CPU run builds an op for over a minute
    stage_1_and_2.get_norm_dtype = lambda: torch.float32  # or offload copies the gradient to fp64, for an unused norm
    os.environ |= {"RANK": str(comm.rank), "WORLD_SIZE": str(comm.size), "LOCAL_RANK": str(comm.device.index or 0)}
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
    """Reduces and updates one bundle. All of its replicas must create it, step it and read its state together."""

    def __init__(
        self,
        modules: Mapping[ModuleKey, nn.Module],
        holders: tuple[int, ...],
        comm: Communicator,
        train: schema.Train,
        settings: dict[str, Any],
        dtype: torch.dtype,
    ) -> None:
        self.keys, self.replicas, self._device = list(modules), len(holders), comm.device
        self._mpu = _Replicas(comm.group(holders), comm.group((comm.rank,)))
        zero = zero_of(settings)
        self._offloads, self._partitioned = zero.offloads, zero.partitions and (self.replicas > 1 or zero.offloads)
        matrices = [m for module in modules.values() for m in layer_matrices(module) if train.optimizer == "muon"]
        # ZeRO aligns partitions to two elements; padded like this, they are all the same size.
        self.flat = FlatParameters(modules, 2 * self.replicas if self._partitioned else 1, matrices).to(comm.device)
        self._shard = self._mpu.get_data_parallel_rank() if self._partitioned else 0
        self._optimizer = ModuleOptimizer(self.flat, train, self._shard, self._total)
        full_settings = self._settings(settings)
        self._engine = deepspeed.initialize(
            model=self.flat, optimizer=self._optimizer, mpu=self._mpu, config=full_settings, dist_init_required=False
        )[0]
        self._engine.enable_backward_allreduce = self.replicas > 1 or self._partitioned
        if self._offloads:  # a buffer as large as the vector, for summing over backward passes, which we do ourselves
            self._engine.optimizer.temp_grad_buffer_for_gpu_offload = None
        self.flat.bind(dtype)

    def _settings(self, given: dict[str, Any]) -> dict[str, Any]:
        settings: dict[str, Any] = copy.deepcopy(given) | {
            "train_micro_batch_size_per_gpu": 1,
            "managed_gradient_accumulation": False,
            "gradient_clipping": 0.0,  # it would take one norm over all the modules
            "bf16": {"enabled": False},
            "fp16": {"enabled": False},
            "timers": {"throughput": {"enabled": False}},  # it waits for the device
            "zero_force_ds_cpu_optimizer": False,  # DeepSpeed's own needs a compiler
            "zero_allow_untested_optimizer": True,  # ours knows about partitions
        }
        if not self._partitioned:
            return settings | {"zero_optimization": {"stage": 0}}
        size = self.flat.vector.numel()
        buckets = {"reduce_bucket_size": size, "allgather_bucket_size": size}
        # Both of these rely on hooks in engine.forward, which is never called.
        settings["zero_optimization"] |= buckets | {"contiguous_gradients": False, "overlap_comm": False}
        settings["zero_optimization"]["compute_grad_norm"] = self._offloads  # unused, but offload insists on it
        return settings

    def gradient_norms(self) -> dict[ModuleKey, float]:
        """Each module's gradient norm at the last update, over all replicas and before clipping."""
        norms = self._optimizer.norms
        return {} if norms is None else dict(zip(self._optimizer.keys, norms.tolist(), strict=True))

    def step(self, learning_rate: float, loss_scale: float) -> None:
        groups.mpu = self._mpu  # without ZeRO, an engine looks its group up in this global at every step
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.scale = self.replicas / loss_scale  # DeepSpeed takes the replicas' mean
        self.flat.vector.grad = self.flat.gradient.detach()  # ZeRO may point that at a buffer of its own
        if self._offloads:
            self._engine.optimizer.setup_buckets()
        self._engine.step()
        self.flat.refresh()

    def weights(self, key: ModuleKey) -> Tensors:
        return self._state_dict(key, self.flat.vector.data)

    def optimizer_states(self) -> dict[ModuleKey, Tensors]:
        """Each module's optimizer state, by parameter name. Only the first replica gets it, after the first update."""
        moments = self._optimizer.moments
        if not moments["step"]:
            return {}
        whole = {kind: self._gathered(moments[kind]) for kind in MOMENTS}
        if self._mpu.get_data_parallel_rank():
            return {}
        states = {key: {"step": moments["step"].to("cpu", copy=True)} for key in self.keys}
        for key, kind in product(self.keys, MOMENTS):
            states[key] |= {f"{kind}.{name}": each for name, each in self._state_dict(key, whole[kind]).items()}
        return states

    @torch.no_grad()
    def load(self, key: ModuleKey, weights: Tensors, optimizer_state: Tensors) -> None:
        optimizer, offset = self._optimizer, self._shard * len(self._optimizer.weights)
        optimizer.moments["step"].copy_(optimizer_state.get("step", torch.zeros(())))
        for part in self.flat.parts:
            if part.key == key:
                local, values = optimizer.local_slice(part.start, part.end), weights[part.name].flatten()
                held = slice(local.start + offset - part.start, local.stop + offset - part.start)
                self.flat.vector[part.start : part.end] = values
                part.parameter.copy_(weights[part.name])
                optimizer.weights[local] = values[held]
                for kind in MOMENTS:
                    moment = optimizer_state[f"{kind}.{part.name}"].flatten()[held] if optimizer_state else 0
                    optimizer.moments[kind][local] = moment

    def _total(self, values: Tensor) -> Tensor:
        """Their sum over the replicas that share the optimizer's state between them."""
        if self._partitioned and self.replicas > 1:
            dist.all_reduce(values, group=self._mpu.replicas)
        return values

    def _gathered(self, shard: Tensor) -> Tensor:
        """All replicas' shards, joined in the first one's host memory. They pass through its GPU in small pieces."""
        if not self._partitioned or self.replicas == 1:
            return shard
        group, size = self._mpu.replicas, max(1, _GATHERED_VALUES // self.replicas)
        is_first = not self._mpu.get_data_parallel_rank()
        whole = torch.empty(self.replicas if is_first else 0, len(shard))
        for piece, destination in zip(shard.split(size), whole.split(size, dim=1), strict=True):
            arrived = torch.empty(destination.shape, device=self._device)
            dist.gather(piece.to(self._device), list(arrived) or None, dist.get_global_rank(group, 0), group)
            destination.copy_(arrived)
        return whole.flatten()

    def _state_dict(self, key: ModuleKey, vector: Tensor) -> Tensors:
        parts = (part for part in self.flat.parts if part.key == key)
        return {p.name: vector[p.start : p.end].view(p.parameter.shape).to("cpu", copy=True) for p in parts}
