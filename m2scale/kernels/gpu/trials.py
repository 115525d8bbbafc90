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
from m2scale.kernels.layout import Layout

log = logging.getLogger(__name__)

HOMES = {  # the files that have each kernel, the fastest first
    "attend": ["attention", "flash"],
    "attend_cached": ["cached_attention"],
    "relu_dropout": ["dropout"],
    "add_norm": ["norm"],
    "norm_rotate": ["rotary"],
    "cross_entropy_": ["cross_entropy"],
    "best_matches": ["matches"],
}
TOLERANCES = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}  # of a result's norm
_ROWS, _WIDTH, _HEADS, _RATE = 192, 96, 3, 0.25

Kernel = Callable[..., Any]


class Kernels:
    """The kernels of one device and precision, as attributes. Each has its trial when it is first asked for."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        self.faults: dict[str, str] = {}

    def __getattr__(self, name: str) -> Kernel:
        chosen = getattr(portable, name)
        for home in HOMES.get(name, ()):
            if not (fault := fault_of(name, home, self._device, self._dtype)):
                chosen = kernel_in(home, name)
                break
            if name not in self.faults:
                self.faults[name] = f"The GPU kernel {name} {fault}, so a slower one from PyTorch runs."
                log.warning("%s", self.faults[name])
        setattr(self, name, chosen)
        return chosen

    def try_all(self) -> list[str]:
        """A warning for each that has failed."""
        for name in HOMES:
            getattr(self, name)
        return list(self.faults.values())


gpu_kernels = cache(Kernels)


def kernel_in(home: str, name: str) -> Kernel:
    return getattr(import_module(f"m2scale.kernels.gpu.{home}"), name)


def largest_gap(ours: list[Tensor], theirs: list[Tensor]) -> float:
    """The largest difference between two lists of results, as a share of its result's norm."""
    return float(torch.stack([(a - b).norm() / b.norm() for a, b in zip(ours, theirs, strict=True)]).max())


def fault_of(name: str, home: str, device: torch.device, dtype: torch.dtype) -> str:
    """How the kernel's results or gradients part from its twin's, if they do."""
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(devices=[]):
            kernel = kernel_in(home, name)
            ours = outcome(name, kernel, device, dtype, dtype)
            gap = largest_gap(ours, outcome(name, getattr(portable, name), device, dtype, torch.float32))
            if not _drops_rightly(name, kernel, device, dtype):
                return "drops the wrong values"
    except Exception as error:  # a compiler, a driver or a missing library may raise anything
        return f"failed ({brief(error)})"
    return "" if gap < TOLERANCES[dtype] else f"differs from its twin by {gap:.1%}"


def outcome(name: str, kernel: Kernel, device: torch.device, rounded: torch.dtype, dtype: torch.dtype) -> list[Tensor]:
    """Its results and gradients, on inputs that are the same at every call."""
    generator, inputs = torch.Generator().manual_seed(0), []

    def draw(*shape: int) -> Tensor:
        inputs.append(torch.randn(shape, generator=generator).to(rounded).to(device, dtype).requires_grad_())
        return inputs[-1]

    results = _examples(name, kernel, draw, device)
    learning, given = [result for result in results if result.requires_grad], list(inputs)
    if learning:
        directions = [draw(*each.shape).to(each.dtype) for each in learning]
        gradients = torch.autograd.grad(learning, given, directions, allow_unused=True)
        results += [gradient for gradient in gradients if gradient is not None]
    return [result.detach().float() for result in results]


def _examples(name: str, kernel: Kernel, draw: Callable[..., Tensor], device: torch.device) -> list[Tensor]:
    states = partial(draw, _ROWS, _WIDTH)
    queries, keys = Layout.of(np.array([1, 120, 30, 9])), Layout.of(np.array([70, 3, 100, 12]))
    match name:
        case "relu_dropout":
            return [kernel(states(), 0.0)]
        case "add_norm":
            return [kernel(draw(_ROWS - 5, _WIDTH), draw(_ROWS - 5, _WIDTH), draw(_WIDTH), draw(_WIDTH), 0.0)]
        case "norm_rotate":
            angles = torch.arange(7 * 12, dtype=torch.float32, device=device).view(7, 12)
            rotations = torch.stack([angles.cos(), angles.sin()], 2).flatten(1)
            return [kernel(draw(37, 72), 48, 24, gain, rotations) for gain in (1.3, 0.0)]
        case "cross_entropy_":
            logits, labels = draw(5, 5008).detach(), torch.tensor([0, 7, 5000, 4096, 7], device=device)
            return [kernel(logits[:, :5001], labels, draw(5).detach().float(), 0.1), logits[:, :5001], logits[:, 5001:]]
        case "attend_cached":
            ancestry = torch.arange(6 * 37, device=device).view(6, 37) * 7 % 50
            return [kernel(draw(8, 3 * _WIDTH).detach()[:, :_WIDTH], draw(50, 2 * _WIDTH).detach(), ancestry, _HEADS)]
        case "best_matches":
            return [kernel(states(), states(), queries, keys, 2)]
    with torch.no_grad():
        some = Layout.of(np.array([4, 4])), keys.select(np.array([0, 3]))
        searching = kernel(states(), states(), states(), *some, _HEADS, False, 0.0)
    own = kernel(*draw(_ROWS, 3 * _WIDTH).chunk(3, 1), queries, queries, _HEADS, True, 0.0)
    return [searching, own, kernel(states(), states(), states(), queries, keys, _HEADS, False, 0.0)]


def _drops_rightly(name: str, kernel: Kernel, device: torch.device, dtype: torch.dtype) -> bool:
    """Whether dropout removes its share of the values, and the backward pass removes the same ones."""
    x = torch.ones(_WIDTH, _WIDTH, device=device, dtype=dtype, requires_grad=True)
    zeros, direction = torch.zeros_like(x), torch.rand(x.shape).add(0.5).to(x)
    if name == "relu_dropout":
        out = kernel(x, _RATE)
    elif name == "add_norm":  # its gradient is centred, and must not come near zero by chance
        out, direction = kernel(x, zeros, zeros[0] + 1, zeros[0], _RATE), torch.eye(_WIDTH).to(x) + direction / 50
    elif name == "attend":  # each token is a sentence, and so copies its own value or nothing
        alone = Layout.of(np.ones(_WIDTH))
        out = kernel(zeros, zeros, x, alone, alone, _HEADS, False, _RATE)
    else:
        return True
    (gradient,), is_dropped = torch.autograd.grad(out, x, direction), out <= 0
    return (
        abs(float(is_dropped.float().mean()) - _RATE) < 0.15
        and float((is_dropped != (gradient == 0)).float().mean()) < 0.02
    )
