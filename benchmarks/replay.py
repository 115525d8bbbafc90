"""Times the Python around a step's operators, by answering each operator at once with its result from an earlier pass.

The meta device works out shapes in Python, which takes several times as long as the step itself and empties the CPU's
caches. Subtracting that time would leave the step looking slower than it is.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_ON_THE_HOST = object()
_CALIBRATING_CALLS = 2000


class Recording(TorchDispatchMode):
    """Each operator with how to make its result, or with a mark if it does not involve the device."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, Any]] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        on_device = any(isinstance(x, Tensor) and x.is_meta for x in tree_leaves((args, kwargs, result)))
        self.calls.append((op, tree_map_only(Tensor, _maker, result) if on_device else _ON_THE_HOST))
        return result

    def fresh_calls(self) -> list[tuple[Any, Any]]:
        """With results that autograd has not yet seen."""
        return [(op, tree_map_only(partial, lambda make: make(), result)) for op, result in self.calls]


class _Replay(TorchDispatchMode):
    def __init__(self, calls: list[tuple[Any, Any]]) -> None:
        super().__init__()
        self._calls = calls[::-1]

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorded, result = self._calls.pop()
        assert op is recorded, f"{op} ran in place of {recorded}"
        return op(*args, **(kwargs or {})) if result is _ON_THE_HOST else result


def _maker(x: Tensor) -> Callable[[], Tensor]:
    """It keeps no tensor of the device, since PyTorch copies a result that someone else still holds."""
    if x.is_meta:
        return partial(torch.empty_strided, x.shape, x.stride(), dtype=x.dtype, device="meta")
    return partial(torch.clone, x.clone())


def _seconds(run: Callable[[], object], recording: Recording) -> float:
    with _Replay(recording.fresh_calls()):
        started = time.process_time()
        run()
        return time.process_time() - started


def replayed_seconds(run: Callable[[], object], recording: Recording) -> float:
    """The CPU time of repeating a recorded `run`, less what it costs PyTorch to hand each operator to Python."""
    x = torch.empty(1, device="meta")

    def calibrate() -> None:
        for _ in range(_CALIBRATING_CALLS):
            x.new_empty(1, 1)

    with Recording() as calibration:
        calibrate()
    return _seconds(run, recording) - _seconds(calibrate, calibration) * len(recording.calls) / _CALIBRATING_CALLS
