"""Starts a Triton program."""

from typing import Any

import torch
from torch import Tensor

TILE_VALUES = 2048  # that a program with no matrix product holds at once


def launch(program: Any, grid: tuple[int, ...], *arguments: Tensor | float | None, **constants: int) -> None:
    first = arguments[0]
    assert isinstance(first, Tensor)
    if first.is_cuda and first.get_device() != torch.cuda.current_device():
        with torch.cuda.device_of(first):  # Triton launches on the current device
            program[grid](*arguments, **constants)
    else:
        program[grid](*arguments, **constants)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
