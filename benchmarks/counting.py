"""Counts what a GPU would be asked to do, by running the product's GPU path on PyTorch's meta device."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from m2scale.kernels.gpu import fused, programs, trials
from m2scale.parallel import optimizer
from m2scale.training import gradients

H100_BYTES = 80 << 30
_FREE = {"empty", "empty_like", "new_empty", "empty_strided", "_unsafe_view", "set_", "resize_"}
_WRITE_ONLY = {"zeros_like", "new_zeros", "zero_"}
_GATHERING = {"index_select", "embedding", "gather", "index"}


class Count(TorchDispatchMode):
    """An operator is anything on the device but a view or an allocation. Some launch several kernels.

    Its bytes are those of its inputs and outputs. A wait is a copy to the host, or a blocking one from it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.totals, self.names = Counter[str](), Counter[str]()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        if name == "_local_scalar_dense" and args[0].is_meta:
            self.totals["waits"] += 1
            return 0
        if name == "_to_copy" and args[0].is_meta and kwargs.get("device") == torch.device("cpu"):
            self.totals["waits"] += 1
            return torch.full(args[0].shape, -torch.inf if args[0].ndim == 3 else 1, dtype=args[0].dtype)
        result = op(*args, **kwargs)
        inputs, outputs = ([x for x in tree_leaves(y) if isinstance(x, Tensor)] for y in ((args, kwargs), result))
        if op.is_view or name in _FREE or not any(x.is_meta for x in inputs + outputs):
            return result
        if any(not x.is_meta and x.ndim for x in inputs):
            assert name in ("_to_copy", "copy_", "index", "index_put_"), f"{name} mixes devices"
            self.totals["copies" if kwargs.get("non_blocking") else "waits"] += 1
            return result
        if name in _GATHERING or name in _WRITE_ONLY:
            inputs = outputs if name in _GATHERING else []
        elif name == "_fused_adamw_":
            outputs = [x for written in (0, 2, 3) for x in args[written]]
        elif name == "_foreach_add_":
            outputs = args[0]
        self.note(name, sum(x.nbytes for x in inputs[name == "copy_" :] + outputs), _flops(op, args, kwargs, result))
        return result

    def note(self, name: str, moved: int, flops: int = 0) -> None:
        self.totals.update(operators=1, bytes=moved, flops=flops)
        self.names[name] += 1

    def launch(self, program: Any, grid: tuple[int, ...], *arguments: Any, **_: Any) -> None:
        sizes = [x.nbytes for x in arguments if isinstance(x, Tensor)]
        if program is programs.cross_entropy:  # it reads the logits twice, and writes them
            sizes[0] *= 3
        if program is programs.attend_cached:  # it reads only the ancestors' rows
            sizes[1] = arguments[2].numel() * arguments[1][0].nbytes
        self.note(program.__name__, sum(sizes))


def _flops(op: Any, args: Any, kwargs: Any, result: Any) -> int:
    if op.overloadpacket is torch.ops.aten._grouped_mm:
        return 2 * args[0].numel() * args[1].shape[-1]
    formula = flop_registry.get(op.overloadpacket)
    return formula(*args, **kwargs, out_val=result) if formula and "flash" not in str(op) else 0


@contextmanager
def as_on_an_h100() -> Iterator[Count]:
    """Every kernel is taken to have passed its trial, and dropout is the one operator that it is on CUDA."""
    count = Count()
    with (
        patch.object(trials, "suits", lambda *_: True),
        patch.object(trials, "fault_of", lambda *_: ""),
        patch.object(fused, "launch", count.launch),
        patch.object(optimizer, "has_fast_bf16", lambda _: True),
        patch.object(gradients, "device_memory", lambda _: H100_BYTES),
        patch.object(F, "dropout", lambda x, rate: torch.native_dropout(x, rate, True)[0] if rate else x),
        count,
    ):
        yield count
