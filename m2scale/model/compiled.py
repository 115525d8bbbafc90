"""Describes a loaded model's layers to the C++ kernels of cpu/stack.h, which run a whole stack in one call."""

import ctypes
from collections.abc import Iterable
from ctypes import c_double, c_int64, c_void_p
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from m2scale.kernels import compiler
from m2scale.kernels.layout import Layout
from m2scale.kernels.linear import replace_linears
from m2scale.kernels.native import LANES
from m2scale.kernels.prepacked import LinearWeights, PackedLinear
from m2scale.model.bridge import FixedBridge, TokenBridge
from m2scale.model.encoder import Encoder
from m2scale.model.layers import Adapter, CrossAttention, FeedForward, SelfAttention
from m2scale.model.rotary import rotations_between

_KINDS = ("self-attention", "cross-attention", "relu", "gelu", "swish")
_SUBLAYERS = {"self_attention": SelfAttention, "cross_attention": CrossAttention, "feed_forward": FeedForward}
_ROWS_PER_THREAD = 1024  # in one call, since Python notices an interrupt only between calls


class Norm(ctypes.Structure):
    _fields_ = (("weight", c_void_p), ("bias", c_void_p))

    @classmethod
    def of(cls, norm: nn.Module | None) -> "Norm":
        return cls(norm.weight.data_ptr(), norm.bias.data_ptr()) if isinstance(norm, nn.LayerNorm) else cls()


class _Sublayer(ctypes.Structure):
    _fields_ = (
        ("kind", c_int64),
        *((name, LinearWeights) for name in ("input", "output", "key_value")),
        ("norm", Norm),
    )


class Stack(ctypes.Structure):
    _fields_ = (
        ("sublayers", ctypes.POINTER(_Sublayer)),
        *((name, c_int64) for name in ("count", "depth", "width", "head_width", "pre_norm")),
        ("qk_gain", c_double),
        ("rotations", ctypes.POINTER(ctypes.c_float)),
    )


def prepack(module: nn.Module, in_int8: bool) -> None:
    """Makes an fp32 module on a CPU ready for inference, in place. Its linear layers' original weights are freed."""
    replace_linears(module, partial(PackedLinear, in_int8=in_int8))
    adapters: list[Any] = [each for each in module.modules() if isinstance(each, Adapter)]
    for adapter in adapters:
        adapter.down, adapter.up = (PackedLinear(each.weight, each.bias) for each in (adapter.down, adapter.up))
    if isinstance(module, Encoder | TokenBridge | FixedBridge) and can_run(module.layers):
        module.layers = nn.ModuleList([_CompiledLayers(module.layers)])


def fits_registers(width: int, heads: int, inner_width: int) -> bool:
    """Whether each head, and a sublayer's inner width, is a whole number of registers on every CPU."""
    return width % (heads * LANES) == inner_width % LANES == 0


def can_run(layers: nn.ModuleList) -> bool:
    """Whether these are ordinary layers with prepacked weights, in sizes that the kernels take."""
    blocks = _sublayers(layers)
    return bool(blocks) and all(
        type(block) in _SUBLAYERS.values()
        and isinstance(block.output, PackedLinear)
        and fits_registers(block.output.packed.outputs, block.heads, block.output.packed.inputs)
        for block in blocks
    )


def stack_of(layers: nn.ModuleList, positions: int) -> Stack:
    """For sentences of up to this many positions. It points into the layers, which must outlive it."""
    blocks = _sublayers(layers)
    first, width = blocks[0], blocks[0].output.packed.outputs
    sublayers = (_Sublayer * len(blocks))(*map(_describe, blocks))
    stack = Stack(sublayers, len(blocks), len(layers), width, width // first.heads, first.pre_norm)
    if isinstance(first, SelfAttention):
        stack.qk_gain = first.qk_gain
        if first.rotary:
            rotations = rotations_between(0, positions, first.head_width, torch.device("cpu"))
            stack.rotations = np.ctypeslib.as_ctypes(rotations.numpy().ravel())  # which keeps the table alive
    return stack


def _sublayers(layers: Iterable[nn.Module]) -> list[Any]:
    return [getattr(layer, name) for layer in layers for name in _SUBLAYERS if hasattr(layer, name)]


def _describe(block: Any) -> _Sublayer:
    key_value: Any = LinearWeights()
    if isinstance(block, SelfAttention):
        kind, first = "self-attention", block.query_key_value
    elif isinstance(block, CrossAttention):
        kind, first, key_value = "cross-attention", block.query, block.key_value.packed
    else:
        kind, first = block.activation, block.expand
    return _Sublayer(_KINDS.index(kind), first.packed, block.output.packed, key_value, Norm.of(block.norm))


class _CompiledLayers(nn.Module):
    """All the layers of an encoder or a bridge, with the signature of one."""

    def __init__(self, layers: nn.ModuleList) -> None:
        super().__init__()
        self.layers = layers

    def forward(self, x: Tensor, layout: Layout, memory: Tensor | None = None, keys: Layout | None = None) -> Tensor:
        x, threads = x.clone(memory_format=torch.contiguous_format), torch.get_num_threads()
        memory = None if memory is None else memory.contiguous()
        stack = stack_of(self.layers, int(layout.lengths.max()))
        edges, key_edges = (np.append(0, each.lengths.cumsum()) for each in (layout, keys or layout))
        starts = np.flatnonzero(np.diff(edges[:-1] // (_ROWS_PER_THREAD * threads), prepend=-1)).tolist()
        for first, end in pairwise([*starts, len(layout)]):
            compiler.call_inference("encode", stack, x, edges[first:], memory, key_edges[first:], end - first, threads)
        return x
