"""Checks each GPU kernel against its twin in portable.py on first use, and falls back to the twin if they differ."""

import logging
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from m2scale.errors import brief
from m2scale.kernels import portable
from m2scale.kernels.layout import BLOCK_ROWS, Groups, Layout

log = logging.getLogger(__name__)

HOMES = {
    **dict.fromkeys(("grouped_product", "attend"), "builtin"),
    **dict.fromkeys(("grouped_shift", "relu_dropout", "grouped_add_norm", "add_norm"), "fused"),
    **dict.fromkeys(("norm_rotate", "cross_entropy_", "attend_cached"), "fused"),
}
_TOLERANCES = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}  # of a result's norm
_SIZES, _WIDTH, _HEADS = [64, 32, 96], 96, 3

Kernel = Callable[..., Any]


class Kernels:
    """The kernels of one device and precision, as attributes. Each has its trial when it is first asked for."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        self.faults: dict[str, str] = {}

    def __getattr__(self, name: str) -> Kernel:
        chosen = getattr(portable, name)
        if name in HOMES and suits(name, self._device, self._dtype):
            if fault := fault_of(name, self._device, self._dtype):
                self.faults[name] = f"The GPU kernel {name} {fault}, so its slower twin in plain PyTorch runs."
                log.warning("%s", self.faults[name])
            else:
                chosen = _kernel(name)
        setattr(self, name, chosen)
        return chosen

    def try_all(self) -> list[str]:
        """A warning for each that has failed."""
        for name in HOMES:
            getattr(self, name)
        return list(self.faults.values())


gpu_kernels = cache(Kernels)


def suits(name: str, device: torch.device, dtype: torch.dtype) -> bool:
    if HOMES[name] == "fused":
        return True
    generation = torch.cuda.get_device_capability(device)[0]
    if name == "attend":
        return dtype != torch.float32 and generation >= 8
    return dtype == torch.bfloat16 and generation in (9, 10)  # elsewhere PyTorch waits for the offsets, and loops


def fault_of(name: str, device: torch.device, dtype: torch.dtype) -> str:
    """How the kernel's results or gradients part from its twin's, if they do."""
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
            ours = _outcome(name, _kernel(name), device, dtype, dtype)
            theirs = _outcome(name, getattr(portable, name), device, dtype, torch.float32)
            gap = float(torch.stack([(a - b).norm() / b.norm() for a, b in zip(ours, theirs, strict=True)]).max())
    except Exception as error:  # a compiler, a driver or a missing library may raise anything
        return f"failed ({brief(error)})"
    return "" if gap < _TOLERANCES[dtype] else f"differs from its twin by {gap:.1%}"


def _kernel(name: str) -> Kernel:
    return getattr(import_module(f"m2scale.kernels.gpu.{HOMES[name]}"), name)


def _outcome(name: str, kernel: Kernel, device: torch.device, rounded: torch.dtype, dtype: torch.dtype) -> list[Tensor]:
    """Its results and gradients, on inputs that are the same at every call."""
    generator, inputs = torch.Generator().manual_seed(0), []

    def draw(*shape: int) -> Tensor:
        inputs.append(torch.randn(shape, generator=generator).to(rounded).to(device, dtype).requires_grad_())
        return inputs[-1]

    results = _examples(name, kernel, draw, device)
    learning, given = [result for result in results if result.requires_grad], list(inputs)
    if learning:
        gradients = torch.autograd.grad(learning, given, [draw(*each.shape) for each in learning], allow_unused=True)
        results += [gradient for gradient in gradients if gradient is not None]
    return [result.detach().float() for result in results]


def _examples(name: str, kernel: Kernel, draw: Callable[..., Tensor], device: torch.device) -> list[Tensor]:
    groups, rows = Groups.of(_SIZES, device), sum(_SIZES)
    states, by_group = partial(draw, rows, _WIDTH), partial(draw, len(_SIZES), _WIDTH)
    match name:
        case "grouped_product":
            return [kernel(states(), draw(len(_SIZES), 40, _WIDTH), groups)]
        case "grouped_shift":
            return [kernel(states(), by_group(), groups, relu) for relu in (False, True)]
        case "relu_dropout":
            return [kernel(draw(rows - 5, _WIDTH), 0.0)]
        case "grouped_add_norm":
            return [kernel(states(), by_group(), states(), by_group(), by_group(), groups, 0.0)]
        case "add_norm":
            return [kernel(draw(rows - 5, _WIDTH), draw(rows - 5, _WIDTH), draw(_WIDTH), draw(_WIDTH), 0.0)]
        case "norm_rotate":
            angles = torch.arange(7 * 12, dtype=torch.float32, device=device).view(7, 12)
            rotations = torch.stack([angles.cos(), angles.sin()], 2).flatten(1)
            variants = (1.3, rotations), (1.3, None), (0.0, rotations)
            return [kernel(draw(BLOCK_ROWS + 5, 72), 48, 24, *variant) for variant in variants]
        case "cross_entropy_":
            logits, labels = draw(5, 2504).detach()[:, :2501], torch.tensor([0, 7, 2500, 2048, 7], device=device)
            return [kernel(logits, labels, draw(5).detach().float(), 0.1), logits]
        case "attend_cached":
            ancestry = torch.arange(6 * 37, device=device).view(6, 37) * 7 % 50
            return [kernel(draw(8, 3 * _WIDTH).detach()[:, :_WIDTH], draw(50, 2 * _WIDTH).detach(), ancestry, _HEADS)]
    queries, keys = Layout.of(np.array([1, 150, 30])), Layout.of(np.array([70, 3, 100]))
    with torch.no_grad():
        some = Layout.of(np.array([4, 4])), keys.select(np.array([0, 2]))
        searching = kernel(states(), states(), states(), *some, _HEADS, False, 0.0)
    own = kernel(*draw(rows, 3 * _WIDTH).chunk(3, 1), queries, queries, _HEADS, True, 0.0)
    return [searching, own, kernel(states(), states(), states(), queries, keys, _HEADS, False, 0.0)]
