"""python -m benchmarks.trainers KIND CONFIG DEVICE [key=value ...]: one of our training loops, as a Contender."""

import math
import os
import sys
from collections.abc import Callable
from importlib.metadata import version

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.rounds import StepTimer
from m2scale.config import load_config
from m2scale.data.prepared import Manifest
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, PAD, START
from m2scale.kernels.gpu import trials
from m2scale.kernels.hardware import DTYPES, keep_freed_memory, tune_for
from m2scale.kernels.layout import to_device
from m2scale.model.layers import sinusoids
from m2scale.model.network import Network
from m2scale.model.specs import build_module
from m2scale.parallel.flat import FlatParameters
from m2scale.parallel.plan import Plan
from m2scale.tasks.task import Batch
from m2scale.training.gradients import accumulate_gradients
from m2scale.training.loader import BatchLoader

Step = Callable[[dict[int, Batch]], None]


def with_deepspeed(plan: Plan, device: torch.device) -> Step:
    """The product's own step, with no Ray around it."""
    os.environ["DS_ACCELERATOR"] = device.type
    from m2scale.parallel.communicator import Communicator
    from m2scale.training.meter import Meter
    from m2scale.training.worker import Worker

    worker = Worker(plan, {}, Communicator(torch.distributed.HashStore(), 0, 1, device, timeout=600), node="")
    return lambda batches: worker.step(batches, Meter())


def plain_loop(plan: Plan, device: torch.device) -> Step:
    """The same modules and losses, a batch at a time, with fused AdamW and none of our kernels."""
    os.environ["M2SCALE_COMPILE"] = "0"
    trials.HOMES.clear()
    config, sizes, dtype = plan.config, plan.manifest.vocabulary_sizes, DTYPES[plan.config.train.precision]
    tune_for(device)
    modules = {key: build_module(key, config.model, sizes).to(device, dtype) for key in plan.parameters}
    network = Network(config.model, modules)
    optimizer = torch.optim.AdamW(
        [p for module in network.modules.values() for p in module.parameters()], 1e-5, fused=True
    )

    def step(batches: dict[int, Batch]) -> None:
        scale = 1 / sum(batch.target_tokens for batch in batches.values())
        for batch in batches.values():
            accumulate_gradients(network, [batch], config.train, scale)
        for module in network.modules.values():
            nn.utils.clip_grad_norm_(module.parameters(), config.train.clip_norm)
        optimizer.step()
        optimizer.zero_grad()

    return step


def bare(plan: Plan, device: torch.device) -> Step:
    """The same model, clipping and fp32 master weights in PyTorch alone."""
    config, sizes, dtype = plan.config, plan.manifest.vocabulary_sizes, DTYPES[plan.config.train.precision]
    network = Network(config.model, {key: build_module(key, config.model, sizes) for key in plan.parameters})
    flat = FlatParameters(network.modules).to(device)
    optimizer = torch.optim.AdamW(flat.parameters(), 1e-5, fused=True)
    flat.bind(dtype)

    def step(batches: dict[int, Batch]) -> None:
        local = list(batches.values())
        scale = 1 / sum(batch.target_tokens for batch in local)
        accumulate_gradients(network, local, config.train, scale, flat.absorb_gradients)
        flat.vector.grad = flat.gradient
        nn.utils.clip_grad_norm_(flat.vector, config.train.clip_norm)
        optimizer.step()
        flat.refresh()
        flat.clear_gradient()

    return step


def products(plan: Plan, device: torch.device) -> Step:
    """Only the linear layers' matrix products, forward and backward: the limit for any trainer. No bridge."""
    model, dtype = plan.config.model, DTYPES[plan.config.train.precision]
    d, wide, rows = model.width, model.feed_forward, 2048
    layer = [(d, 3 * d), (d, d), (d, wide), (wide, d)]
    on_source = layer * model.encoder_layers + [(d, 2 * d)] * model.decoder_layers
    on_target = [*layer, (d, d), (d, d)] * model.decoder_layers + [(d, plan.config.vocab.size)]
    operands = {
        (k, n): [torch.randn(shape, device=device, dtype=dtype) for shape in ((rows, k), (n, k), (rows, n))]
        for k, n in {*on_source, *on_target}
    }
    owed = {"source": 0, "target": 0}  # products run in one shape, whenever that many real tokens have come

    def step(batches: dict[int, Batch]) -> None:
        owed["source"] += sum(len(batch.source.tokens) + len(batch.source) for batch in batches.values())
        owed["target"] += sum(batch.target_tokens for batch in batches.values())
        for side, shapes in (("source", on_source), ("target", on_target)):
            times, owed[side] = divmod(owed[side], rows)
            for x, weight, grad in [operands[shape] for shape in shapes] * times:
                x @ weight.T, grad @ weight, grad.T @ x

    return step


def plain_transformer(plan: Plan, device: torch.device) -> Step:
    """torch.nn.Transformer on padded batches, with autocast and a fused optimizer."""
    tune_for(device)
    model, size, dtype = plan.config.model, plan.config.vocab.size + 16, DTYPES[plan.config.train.precision]
    layers = model.encoder_layers, model.decoder_layers
    core = nn.Transformer(model.width, model.heads, *layers, model.feed_forward, model.dropout, batch_first=True)
    tables, output = [nn.Embedding(size, model.width) for _ in range(2)], nn.Linear(model.width, size, bias=False)
    parameters = list(nn.ModuleList([core, *tables, output]).to(device).parameters())
    optimizer = torch.optim.AdamW(parameters, 1e-5, fused=True)
    positions = sinusoids(torch.arange(512), model.width).to(device)

    def padded(text: Sentences) -> torch.Tensor:
        return to_device(text.grid(PAD), device)

    def step(batches: dict[int, Batch]) -> None:
        (batch,) = batches.values()
        source, target = padded(batch.source.followed_by(END)), padded(batch.target.preceded_by(START))
        future = nn.Transformer.generate_square_subsequent_mask(target.shape[1], device)
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            x, y = (
                F.dropout(table(ids) * math.sqrt(model.width) + positions[: ids.shape[1]], model.dropout)
                for table, ids in zip(tables, (source, target), strict=True)
            )
            padding = {"src_key_padding_mask": source == PAD, "memory_key_padding_mask": source == PAD}
            logits = output(core(x, y, tgt_mask=future, tgt_is_causal=True, **padding)).flatten(0, 1)
            labels = padded(batch.target.followed_by(END)).flatten()
            loss = F.cross_entropy(logits, labels, ignore_index=PAD, label_smoothing=0.1)
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def main(kind: str, config_file: str, device_name: str, *overrides: str) -> None:
    config = load_config(config_file, overrides)
    device = torch.device(device_name, 0) if device_name == "cuda" else torch.device("cpu")
    manifest = Manifest.load(config.run_dir)
    plan = Plan(config, manifest.coverage, manifest)
    keep_freed_memory()
    kinds = {function.__name__: function for function in (with_deepspeed, bare, products)}
    step, timer = kinds[kind](plan, device), StepTimer(version=version("torch"))
    for batches in BatchLoader(plan, range(len(plan.schedule.slots))).from_step(0):
        step(batches)
        if device.type == "cuda":
            torch.cuda.synchronize()
        timer.step(sum(batch.target_tokens for batch in batches.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
