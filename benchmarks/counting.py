"""Counts what a GPU would be asked to do, by running the product's GPU path on PyTorch's meta device."""

import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
import triton
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from m2scale.kernels.gpu import attention, trials
from m2scale.parallel import optimizer

_FREE = {"empty", "empty_like", "new_empty", "empty_strided", "_unsafe_view", "set_", "resize_"}
_WRITE_ONLY = {"zeros_like", "new_zeros", "zero_"}
_GATHERING = {"index_select", "embedding", "gather", "index"}
_ATTENTION_PRODUCTS = {"_attend": 2, "_query_gradient": 3, "_key_gradients": 4}  # in each tile


class Memory:
    """The bytes of the storages that it has been shown and that still live, and their peak."""

    def __init__(self) -> None:
        self.live = self.peak = 0
        self._known: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def note(self, tensor: Tensor) -> None:
        if (storage := tensor.untyped_storage()) not in self._known:
            self._known.add(storage)
            self._change(storage.nbytes())
            weakref.finalize(storage, self._change, -storage.nbytes())

    def _change(self, size: int) -> None:
        self.live += size
        self.peak = max(self.peak, self.live)


class Count(TorchDispatchMode):
    """An operator is anything on the device but a view or an allocation. Some launch several kernels.

    Its bytes are those of its inputs and outputs. A wait is a copy to the host, or a blocking one from it.
    """

    def __init__(self, memory: Memory | None = None) -> None:
        super().__init__()
        self.totals, self.names, self._memory = Counter[str](), Counter[str](), memory

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.totals["calls"] += 1
        return self._run(op, args, kwargs or {})

    def _run(self, op: Any, args: Any, kwargs: Any) -> Any:
        name = op.overloadpacket.__name__
        if name == "_local_scalar_dense" and args[0].is_meta:
            self.totals["waits"] += 1
            return 0
        if name == "_to_copy" and args[0].is_meta and kwargs.get("device") == torch.device("cpu"):
            self.totals["waits"] += 1
            return torch.full(args[0].shape, -torch.inf if args[0].ndim == 3 else 1, dtype=args[0].dtype)
        result = op(*args, **kwargs)
        inputs, outputs = ([x for x in tree_leaves(y) if isinstance(x, Tensor)] for y in ((args, kwargs), result))
        for x in outputs:
            if self._memory and x.is_meta:
                self._memory.note(x)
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
        elif name in ("_foreach_add_", "_foreach_mul_"):  # ours mix shapes or precisions, so each is a launch
            outputs = list(args[0])
            self.totals["operators"] += len(outputs) - 1
        formula = flop_registry.get(op.overloadpacket)
        flops = formula(*args, **kwargs, out_val=result) if formula else 0
        self.note(name, sum(x.nbytes for x in inputs[name == "copy_" :] + outputs), flops)
        return result

    def note(self, name: str, moved: int, flops: int = 0) -> None:
        self.totals.update(operators=1, bytes=moved, flops=flops)
        self.names[name] += 1

    def launch(self, program: Any, *arguments: Any) -> None:
        """A Triton program. The weights that it finds by their addresses are left out of its bytes."""
        name, given, flops = program.__name__, dict(zip(program.arg_names, arguments, strict=False)), 0
        assert all(x.is_meta for x in arguments if isinstance(x, Tensor)), f"{name} mixes devices"
        sizes = [x.nbytes for x in arguments if isinstance(x, Tensor)]
        if name in ("_cross_entropy", "_norm_rotate"):  # in place
            sizes[0] *= 2
        elif name == "_attend_cached":  # it reads only the ancestors' rows
            sizes[1] = given["ancestry"].numel() * given["cache"][0].nbytes
        elif name in ("_product", "_weight_gradient"):
            flops = 2 * len(given["x"]) * given["inputs"] * given["outputs"]
        self.totals["triton"] += 1
        self.note(name, sum(sizes), flops)

    def attend(self, call: attention.Attention, program: Any, tiled: Tensor) -> None:
        """Attention's work, in whole tiles: a tile's rows span their own sentences, and so about one more."""
        tile = attention.tiling(call.heads, tiled.shape[1] // call.heads, tiled.dtype)
        others = float(call.queries.lengths @ call.keys.lengths) / call.queries.tokens / (1 + call.causal)
        scores = len(tiled) * (others + tile["ROWS"] + tile["OTHERS"] / 2)
        flops = int(2 * scores * tiled.shape[1] * _ATTENTION_PRODUCTS[program.__name__])
        self.totals.update(flops=flops, attention_flops=flops)


@contextmanager
def gpu_path() -> Iterator[None]:
    """Every kernel is taken to have passed its trial, and dropout is the one operator that it is on CUDA."""
    with (
        patch.object(trials, "fault_of", lambda *_: ""),
        patch.object(optimizer, "has_fast_bf16", lambda _: True),
        patch.object(F, "dropout", lambda x, rate: torch.native_dropout(x, rate, True)[0] if rate else x),
    ):
        yield


@contextmanager
def as_on_an_h100(memory: Memory | None = None) -> Iterator[Count]:
    count, launch_attention = Count(memory), attention.Attention._launch

    def counted_attention(call: attention.Attention, program: Any, tiled: Tensor, *others: Any) -> None:
        count.attend(call, program, tiled)
        launch_attention(call, program, tiled, *others)

    with (
        gpu_path(),
        patch.object(triton.JITFunction, "run", lambda *arguments, **_: count.launch(*arguments)),
        patch.object(attention.Attention, "_launch", counted_attention),
        count,
    ):
        yield count
