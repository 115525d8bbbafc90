"""Attention within sentences that are packed back to back.

A program takes a tile of neighbouring rows, whichever sentences they are of, and masks what lies outside each row's
span. Flash attention gives each sentence tiles of its own, of 128 × 128, which an ordinary sentence fills to 4%.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd import Function
from triton.language import tensor as Block

from m2scale.kernels import portable
from m2scale.kernels.gpu.dropout import Mask, draw_mask, dropped
from m2scale.kernels.gpu.launch import ceil_div, launch, power_of_two
from m2scale.kernels.layout import Layout, to_device

WIDEST_HEAD = 128
_NOWHERE, _LOG2_E = tl.constexpr(2**31 - 1), tl.constexpr(1.4426950408889634)
_SIZES = ["rows", "tokens", "causal", "seed"]


@triton.jit
def _span(spans: Block, row: Block, tokens: tl.int32) -> tuple[Block, Block]:
    """The first row and the end of what each row attends to, or is attended to by. Filler has nothing."""
    return tl.load(spans + 2 * row, row < tokens, _NOWHERE), tl.load(spans + 2 * row + 1, row < tokens, 0)


@triton.jit
def _head(x: Block, row: Block, end: tl.int32, stride: tl.int32, HEAD: tl.constexpr, COLUMNS: tl.constexpr) -> Block:
    within = tl.arange(0, COLUMNS)[None, :]
    return tl.load(x + row.to(tl.int64)[:, None] * stride + within, (row < end)[:, None] & (within < HEAD), 0.0)


@triton.jit
def _store_head(x: Block, values: Block, row: Block, end: tl.int32, stride: tl.int32, HEAD: tl.constexpr) -> None:
    within = tl.arange(0, values.shape[1])[None, :]
    tl.store(x + row.to(tl.int64)[:, None] * stride + within, values, (row < end)[:, None] & (within < HEAD))


@triton.jit(do_not_specialize=_SIZES)
def _attend(
    q: Block, k: Block, v: Block, spans: Block, out: Block, log_sums: Block, q_stride: tl.int32, k_stride: tl.int32,
    v_stride: tl.int32, rows: tl.int32, tokens: tl.int32, causal: tl.int32, rate: tl.float32, seed: tl.int32,
    HEADS: tl.constexpr, HEAD: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr, OTHERS: tl.constexpr,
) -> None:  # fmt: skip
    head, row = tl.program_id(0) % HEADS, tl.program_id(0) // HEADS * ROWS + tl.arange(0, ROWS)
    low, high = _span(spans, row, tokens)
    high = tl.where(causal != 0, tl.minimum(high, row + 1), high)
    queries, item = _head(q + head * HEAD, row, tokens, q_stride, HEAD, COLUMNS), row * HEADS + head
    top, mass = tl.full((ROWS,), -1e30, tl.float32), tl.zeros((ROWS,), tl.float32)
    mixed = tl.zeros((ROWS, COLUMNS), tl.float32)
    first, end = tl.min(low, 0), tl.max(high, 0)
    while first < end:
        key = first + tl.arange(0, OTHERS)
        keys = _head(k + head * HEAD, key, end, k_stride, HEAD, COLUMNS)
        values = _head(v + head * HEAD, key, end, v_stride, HEAD, COLUMNS)
        scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * (HEAD**-0.5 * _LOG2_E)
        scores = tl.where((key[None, :] >= low[:, None]) & (key[None, :] < high[:, None]), scores, -float("inf"))
        higher = tl.maximum(top, tl.max(scores, 1))
        shares, fading = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
        mass, top = mass * fading + tl.sum(shares, 1), higher
        shares = dropped(shares, item[:, None], key[None, :], rate, seed).to(values.dtype)
        mixed = tl.dot(shares, values, mixed * fading[:, None], input_precision="ieee")
        first += OTHERS
        first = tl.min(tl.where(high > first, tl.maximum(low, first), _NOWHERE), 0)  # a search leaves gaps
    mass = tl.where(mass == 0, 1.0, mass)
    _store_head(out + head * HEAD, mixed / mass[:, None], row, rows, HEADS * HEAD, HEAD)
    tl.store(log_sums + item, top + tl.log2(mass), row < rows)


@triton.jit(do_not_specialize=_SIZES)
def _query_gradient(
    q: Block, k: Block, v: Block, spans: Block, out: Block, log_sums: Block, grad: Block, slopes: Block, grad_q: Block,
    q_stride: tl.int32, k_stride: tl.int32, v_stride: tl.int32, grad_stride: tl.int32, rows: tl.int32,
    tokens: tl.int32, causal: tl.int32, rate: tl.float32, seed: tl.int32,
    HEADS: tl.constexpr, HEAD: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr, OTHERS: tl.constexpr,
) -> None:  # fmt: skip
    """It also leaves `slopes`, each output's product with its gradient, for the keys' program."""
    head, row = tl.program_id(0) % HEADS, tl.program_id(0) // HEADS * ROWS + tl.arange(0, ROWS)
    low, high = _span(spans, row, tokens)
    high = tl.where(causal != 0, tl.minimum(high, row + 1), high)
    queries, item = _head(q + head * HEAD, row, tokens, q_stride, HEAD, COLUMNS), row * HEADS + head
    g = _head(grad + head * HEAD, row, tokens, HEADS * HEAD, HEAD, COLUMNS)
    slope = tl.sum(g.to(tl.float32) * _head(out + head * HEAD, row, tokens, HEADS * HEAD, HEAD, COLUMNS), 1)
    tl.store(slopes + item, slope, row < tokens)
    log_sum, total, end = (
        tl.load(log_sums + item, row < tokens, 0.0),
        tl.zeros((ROWS, COLUMNS), tl.float32),
        tl.max(high),
    )
    for first in range(tl.minimum(tl.min(low, 0), end), end, OTHERS):
        key = first + tl.arange(0, OTHERS)
        keys = _head(k + head * HEAD, key, end, k_stride, HEAD, COLUMNS)
        values = _head(v + head * HEAD, key, end, v_stride, HEAD, COLUMNS)
        scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * (HEAD**-0.5 * _LOG2_E) - log_sum[:, None]
        seen = (key[None, :] >= low[:, None]) & (key[None, :] < high[:, None])
        by_share = dropped(tl.dot(g, tl.trans(values), input_precision="ieee"), item[:, None], key[None, :], rate, seed)
        by_score = tl.exp2(tl.where(seen, scores, -float("inf"))) * (by_share - slope[:, None])
        total = tl.dot(by_score.to(keys.dtype), keys, total, input_precision="ieee")
    _store_head(grad_q + head * HEAD, total * HEAD**-0.5, row, rows, grad_stride, HEAD)


@triton.jit(do_not_specialize=_SIZES)
def _key_gradients(
    q: Block, k: Block, v: Block, spans: Block, log_sums: Block, grad: Block, slopes: Block, grad_k: Block,
    grad_v: Block, q_stride: tl.int32, k_stride: tl.int32, v_stride: tl.int32, grad_stride: tl.int32, rows: tl.int32,
    tokens: tl.int32, causal: tl.int32, rate: tl.float32, seed: tl.int32,
    HEADS: tl.constexpr, HEAD: tl.constexpr, COLUMNS: tl.constexpr, ROWS: tl.constexpr, OTHERS: tl.constexpr,
) -> None:  # fmt: skip
    """A tile of keys, over the queries that see them."""
    head, key = tl.program_id(0) % HEADS, tl.program_id(0) // HEADS * ROWS + tl.arange(0, ROWS)
    low, high = _span(spans, key, tokens)
    low, end = tl.where(causal != 0, tl.maximum(low, key), low), tl.max(high, 0)
    keys = _head(k + head * HEAD, key, tokens, k_stride, HEAD, COLUMNS)
    values = _head(v + head * HEAD, key, tokens, v_stride, HEAD, COLUMNS)
    for_keys, for_values = tl.zeros((ROWS, COLUMNS), tl.float32), tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(tl.minimum(tl.min(low, 0), end), end, OTHERS):
        row = first + tl.arange(0, OTHERS)
        queries, item = _head(q + head * HEAD, row, end, q_stride, HEAD, COLUMNS), row * HEADS + head
        g = _head(grad + head * HEAD, row, end, HEADS * HEAD, HEAD, COLUMNS)
        log_sum, slope = tl.load(log_sums + item, row < end, 0.0), tl.load(slopes + item, row < end, 0.0)
        scores = tl.dot(keys, tl.trans(queries), input_precision="ieee") * (HEAD**-0.5 * _LOG2_E) - log_sum[None, :]
        seen = (row[None, :] >= low[:, None]) & (row[None, :] < high[:, None])
        shares = tl.exp2(tl.where(seen, scores, -float("inf")))
        kept = dropped(shares, item[None, :], key[:, None], rate, seed)
        for_values = tl.dot(kept.to(g.dtype), g, for_values, input_precision="ieee")
        by_score = kept * tl.dot(values, tl.trans(g), input_precision="ieee") - shares * slope[None, :]
        for_keys = tl.dot(by_score.to(queries.dtype), queries, for_keys, input_precision="ieee")
    _store_head(grad_k + head * HEAD, for_keys * HEAD**-0.5, key, rows, grad_stride, HEAD)
    _store_head(grad_v + head * HEAD, for_values, key, rows, grad_stride, HEAD)


class Attention(NamedTuple):
    """Who attends to whom. A causal one is within one layout."""

    queries: Layout
    keys: Layout
    heads: int
    causal: bool
    mask: Mask

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and the logarithm of each softmax's denominator."""
        out, log_sums = q.new_empty(q.shape), q.new_empty(q.shape[0], self.heads, dtype=torch.float32)
        tensors = q, k, v, _spans(self.queries, self.keys, q.device), out, log_sums
        self._launch(_attend, q, self.queries, *tensors, q.stride(0), k.stride(0), v.stride(0))
        return out, log_sums

    def backward(self, grad: Tensor, saved: tuple[Tensor, ...], grad_q: Tensor, grad_k: Tensor, grad_v: Tensor) -> None:
        """Fills in the gradients. `saved` holds the arguments and the results of `forward`."""
        q, k, v, out, log_sums = saved
        slopes, strides = torch.empty_like(log_sums), (q.stride(0), k.stride(0), v.stride(0))
        seen, seeing = _spans(self.queries, self.keys, q.device), _spans(self.keys, self.queries, q.device)
        tensors = q, k, v, seen, out, log_sums, grad, slopes, grad_q
        self._launch(_query_gradient, q, self.queries, *tensors, *strides, grad_q.stride(0))
        tensors = q, k, v, seeing, log_sums, grad, slopes, grad_k, grad_v
        self._launch(_key_gradients, k, self.keys, *tensors, *strides, grad_k.stride(0))

    def _launch(self, program: Any, tiled: Tensor, layout: Layout, *arguments: Tensor | int) -> None:
        rows, width = tiled.shape
        tile = tiling(self.heads, width // self.heads, tiled.dtype)
        grid = (ceil_div(rows, tile["ROWS"]) * self.heads,)
        launch(program, grid, *arguments, rows, layout.tokens, int(self.causal), *self.mask, **tile)


@lru_cache(maxsize=64)
def tiling(heads: int, head_width: int, dtype: torch.dtype) -> dict[str, int]:
    columns = max(16, power_of_two(head_width))
    warps = 4 if dtype == torch.float32 or columns > 64 else 2
    shape = {"HEADS": heads, "HEAD": head_width, "COLUMNS": columns}
    return shape | {"ROWS": 32, "OTHERS": 32, "num_warps": warps, "num_stages": 1}


@lru_cache(maxsize=8)  # the layers of a stack ask for the same ones in turn
def _spans(own: Layout, other: Layout, device: torch.device) -> Tensor:
    """[tokens, 2]: for each token of `own`, the first row and the end of the same sentence in `other`."""
    table = np.stack([other.starts, other.starts + other.lengths, own.lengths], axis=1, dtype=np.int32)
    moved = to_device(table, device)
    return moved[:, :2].repeat_interleave(moved[:, 2], dim=0, output_size=own.tokens)


class _Attend(Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, attention: Attention) -> Tensor:
        ctx.attention, (out, log_sums) = attention, attention.forward(q, k, v)
        ctx.save_for_backward(q, k, v, out, log_sums)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads = [x.new_empty(x.shape) for x in ctx.saved_tensors[:3]]
        ctx.attention.backward(grad.contiguous(), ctx.saved_tensors, *grads)
        return *grads, None


def attend(
    q: Tensor, k: Tensor, v: Tensor, queries: Layout, keys: Layout, heads: int, causal: bool, rate: float
) -> Tensor:
    learns = torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad)
    if q.shape[1] > heads * WIDEST_HEAD or (learns and not keys.is_back_to_back):
        return portable.attend(q, k, v, queries, keys, heads, causal, rate)
    return _Attend.apply(q, k, v, Attention(queries, keys, heads, causal, draw_mask(rate)))
