"""One worker's modules and engines, and the step that updates them."""

import logging
import time
from collections.abc import Generator, Iterable
from typing import Any

import numpy as np
import torch

from m2scale.artifacts.checkpoint import Progress
from m2scale.data.order import derive_seed
from m2scale.errors import RunError, UserError
from m2scale.kernels.gpu.trials import gpu_kernels
from m2scale.kernels.hardware import DTYPES, device_memory, has_fast_bf16, tune_for
from m2scale.model.keys import ModuleKey
from m2scale.parallel.communicator import Communicator
from m2scale.parallel.engine import Engine, Tensors, start_deepspeed
from m2scale.parallel.memory import FEWEST_TOKENS
from m2scale.parallel.plan import Plan
from m2scale.parallel.presets import choose_precision
from m2scale.tasks.live import LiveTranslator
from m2scale.tasks.task import Batch
from m2scale.training.gradients import accumulate_gradients
from m2scale.training.grouping import choose_network
from m2scale.training.initialization import borrowed_module, initial_module
from m2scale.training.loader import BatchLoader
from m2scale.training.meter import Meter
from m2scale.training.rates import adapt_loss_scale, initial_loss_scale, learning_rate

log = logging.getLogger(__name__)


class Worker:
    """One training process. It builds only the modules that the placement gives it."""

    def __init__(self, plan: Plan, deepspeed_settings: dict[str, Any], comm: Communicator, node: str) -> None:
        assert plan.manifest is not None
        self.plan, self.config, self.manifest, self.comm = plan, plan.config, plan.manifest, comm
        self.placement = plan.place(comm.all_gather(node))
        fast_bf16 = all(comm.all_gather(has_fast_bf16(comm.device)))
        self.precision = choose_precision(self.config, deepspeed_settings, fast_bf16)
        self._fp16 = deepspeed_settings.get("fp16", {}) if self.precision == "fp16" else None
        self.progress = Progress(loss_scale=1.0 if self._fp16 is None else initial_loss_scale(self._fp16))
        self.base_digests: dict[str, str] | None = None  # of train.init_from's modules, as the run found them
        self.engines: list[Engine] = []  # in the order in which they step
        self._frozen_weights: dict[ModuleKey, Tensors] = {}  # in fp32, as they are saved
        dtype = DTYPES[self.precision]
        tune_for(comm.device, self.config.train.deterministic)
        held, on_gpu = self.placement.modules_of(comm.rank), comm.device.type != "cpu"
        kernel_faults = gpu_kernels(comm.device, dtype).try_all() if on_gpu else []
        network, fault = choose_network(self.config, sum(key.kind == "embedding" for key in held), comm.device, dtype)
        self.network, self.kernel_faults = network(self.config.model, {}), [*kernel_faults, *filter(None, [fault])]
        self.translator = LiveTranslator(self.network, self.manifest)
        value_bytes = dtype.itemsize * (2 if kernel_faults else 1)  # PyTorch's own kernels keep about twice as much
        gpu_bytes = device_memory(comm.device) if on_gpu else None
        self.micro_batch_tokens = plan.micro_batch_tokens(held, self.placement.holders, gpu_bytes, value_bytes)
        comm.form_groups(self.placement.holders.values())
        start_deepspeed(comm, self.precision)
        for key in held:
            if key in plan.borrowed:
                self.network.modules[key] = borrowed_module(key, self.config).to(comm.device, dtype)
                continue
            self.network.modules[key] = module = initial_module(key, self.config, self.manifest)
            if key not in plan.trained:
                self._frozen_weights[key] = module.state_dict()
                module.eval().requires_grad_(False).to(comm.device, dtype)
        for holders, keys in plan.bundles(self.placement):
            if comm.rank in holders:
                modules = {key: self.network.modules[key] for key in keys}
                self.engines.append(Engine(modules, holders, comm, self.config.train, deepspeed_settings, dtype))
        self._engine_of = {key: engine for engine in self.engines for key in engine.keys}

    @property
    def own_modules(self) -> list[ModuleKey]:
        """Those that it loads and saves. The others stay as they are in the starting model."""
        return [key for key in self.network.modules if key not in self.plan.borrowed]

    def holders_of(self, keys: Iterable[ModuleKey]) -> list[int]:
        """The workers that hold all of these modules."""
        return sorted(set.intersection(*(set(self.placement.holders.get(key, ())) for key in keys)))

    def weights(self, key: ModuleKey) -> Tensors:
        """A module's parameters, and its buffers, which are not trained and so are in no engine."""
        if key not in self._engine_of:
            return self._frozen_weights[key]
        return self._engine_of[key].weights(key) | dict(self.network.modules[key].named_buffers())

    def gradient_norms(self) -> dict[ModuleKey, float]:
        """The gradient norm of every worker's modules at their last update."""
        norms = {key: norm for engine in self.engines for key, norm in engine.gradient_norms().items()}
        return self.comm.all_gather_dict(norms)

    def load(self, key: ModuleKey, weights: Tensors, optimizer_state: Tensors) -> None:
        if key in self._engine_of:
            self._engine_of[key].load(key, weights, optimizer_state)
            buffers = {name: tensor for name, tensor in weights.items() if not tensor.is_floating_point()}
            self.network.modules[key].load_state_dict(buffers, strict=False)
        else:
            self._frozen_weights[key] = weights
            self.network.modules[key].load_state_dict(weights)

    def batches_from(self, step: int) -> Generator[dict[int, Batch], None, None]:
        """This worker's batches for each step."""
        return BatchLoader(self.plan, self.placement.slots[self.comm.rank]).from_step(
            step, self.comm.device.type != "cpu"
        )

    def prepared(self, batch: Batch) -> Batch:
        for term in batch.task.terms:
            batch = term.prepare(batch, self.translator)
        return batch

    def step(self, batches: dict[int, Batch], meter: Meter) -> None:
        """One update of every module that a task of this step trains, on any worker; or of none, on all workers."""
        step, slots, train = self.progress.step, self.plan.schedule.slots, self.config.train
        local_slots, local_batches = list(batches), list(batches.values())
        loss_scale = 1.0 if self._fp16 is None else self.progress.loss_scale
        tokens = torch.zeros(len(slots), dtype=torch.int64)
        tokens[local_slots] = torch.tensor([batch.target_tokens for batch in local_batches])
        tokens = self.comm.all_reduce(tokens)

        started = time.thread_time()
        torch.manual_seed(derive_seed(self.config.seed, "dropout", step, local_slots[0]))
        local_batches = [self.prepared(batch) for batch in local_batches]
        trained = self.plan.schedule.trained_at(step)
        engines = [engine for engine in self.engines if engine.keys[0] in trained]
        parts, gradient_sum = self._forward_backward(local_batches, engines, loss_scale / tokens.sum().item())
        meter.busy_seconds += time.thread_time() - started

        # An engine sees only its own replica set, so all workers check for non-finite values before any steps.
        sums = np.zeros((2, len(slots)))
        sums[0, local_slots] = [part[batch.task.kind] for batch, part in zip(local_batches, parts, strict=True)]
        sums[1, local_slots] = gradient_sum
        losses, gradient_sums = self.comm.all_reduce(torch.from_numpy(sums))
        non_finite = ~losses.isfinite() if not losses.isfinite().all() else ~gradient_sums.isfinite()
        skipped = bool(non_finite.any())

        for engine in engines:
            if not skipped:
                meter.synced_bytes += engine.flat.gradient.nbytes if engine.replicas > 1 else 0
                engine.step(learning_rate(step + 1, train), loss_scale)
            engine.flat.clear_gradient()

        self.progress.step += 1
        self.progress.skipped_in_a_row = self.progress.skipped_in_a_row + 1 if skipped else 0
        if self._fp16 is not None:
            adapt_loss_scale(self.progress, skipped, self._fp16)
        meter.steps += 1
        meter.skipped += skipped
        if not skipped:
            for slot, loss, count in zip(slots, losses.tolist(), tokens.tolist(), strict=True):
                meter.add(slot.task_at(step).name, loss, int(count))
            for batch, part in zip(local_batches, parts, strict=True):
                meter.add_terms(part, batch.target_tokens)
        if self.progress.skipped_in_a_row >= train.max_skipped_steps:
            names = sorted({slots[slot].task_at(step).name for slot in non_finite.nonzero()[:, 0].tolist()})
            raise RunError(
                f"The loss or gradient of {', '.join(names)} is not finite, and the {train.max_skipped_steps} steps "
                f"up to {step + 1} were all skipped. Lower train.learning_rate, or check that task's data."
            )

    def _forward_backward(
        self, batches: list[Batch], engines: list[Engine], scale: float
    ) -> tuple[list[dict[str, float]], float]:
        """Accumulate gradients. Returns each batch's losses by name and the gradients' sum, in one device sync."""

        def absorb() -> None:
            for engine in engines:
                engine.flat.absorb_gradients()

        while True:
            train = self.config.train.model_copy(update={"micro_batch_tokens": self.micro_batch_tokens})
            try:
                parts = accumulate_gradients(self.network, batches, train, scale, absorb)
                break
            except torch.OutOfMemoryError:
                self._halve_micro_batches(batches)
            absorb()
            for engine in engines:
                engine.flat.clear_gradient()
        losses = [loss for part in parts for loss in part.values()]
        values = iter(torch.stack([*losses, *(engine.flat.gradient.sum() for engine in engines)]).tolist())
        return [{name: next(values) for name in part} for part in parts], sum(values)

    def _halve_micro_batches(self, batches: list[Batch]) -> None:
        """After a GPU's memory has run out. The passes involve no other worker, so this one can repeat them alone."""
        tokens = min(self.micro_batch_tokens, sum(int(batch.sizes.sum()) for batch in batches))
        problem, train = (
            f"Worker {self.comm.rank} ran out of GPU memory with {tokens:,} tokens at a time",
            self.config.train,
        )
        if train.micro_batch_tokens != "auto" or train.deterministic or tokens <= FEWEST_TOKENS:
            raise UserError(
                f"{problem}. Set train.micro_batch_tokens lower, or hold less on each GPU, with more workers "
                "or cluster.deepspeed: offload."
            ) from None
        self.micro_batch_tokens = tokens // 2
        log.warning("%s, and goes on with half as many. Set train.micro_batch_tokens to choose.", problem)
