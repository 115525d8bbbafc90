"""The Triton source of the fused kernels. A program takes one block of rows, unless it says otherwise.

They sum in fp32, and use no atomics, so their results repeat. Parameters' gradients leave as a partial sum per block.
"""

import triton
import triton.language as tl
from triton.language import tensor as Pointer


@triton.jit(do_not_specialize=["rows", "seed"])
def shift(
    x: Pointer, biases: Pointer, group_of: Pointer, out: Pointer, rows: tl.int32, width: tl.int32, rate: tl.float32,
    seed: tl.int32, GROUPED: tl.constexpr, RELU: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    block, column = tl.program_id(0), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    row = block.to(tl.int64) * ROWS + tl.arange(0, ROWS)
    at, inside = row[:, None] * width + column[None, :], (row < rows)[:, None] & (column < width)[None, :]
    y = tl.load(x + at, inside, 0.0).to(tl.float32)
    if GROUPED:
        y += tl.load(biases + tl.load(group_of + block) * width + column, column < width, 0.0).to(tl.float32)[None, :]
    if RELU:
        y = tl.where(y < 0, 0.0, y)  # not a maximum, which would hide a NaN
        if rate > 0:
            y = tl.where(tl.rand(seed, at.to(tl.int32)) >= rate, y / (1 - rate), 0.0)
    tl.store(out + at, y, inside)


@triton.jit(do_not_specialize=["rows"])
def shift_backward(
    grad: Pointer, out: Pointer, grad_x: Pointer, partial: Pointer, rows: tl.int32, width: tl.int32, rate: tl.float32,
    GROUPED: tl.constexpr, RELU: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    block, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    row = block * ROWS + tl.arange(0, ROWS)
    at, inside = row[:, None] * width + column[None, :], (row < rows)[:, None] & (column < width)[None, :]
    g = tl.load(grad + at, inside, 0.0).to(tl.float32)
    if RELU:
        g = tl.where(tl.load(out + at, inside, 0.0).to(tl.float32) > 0, g / (1 - rate), 0.0)
        tl.store(grad_x + at, g, inside)
    if GROUPED:
        tl.store(partial + block * width + column, tl.sum(g, 0), column < width)


@triton.jit(do_not_specialize=["rows", "seed"])
def add_norm(
    x: Pointer, shifts: Pointer, residual: Pointer, weights: Pointer, biases: Pointer, group_of: Pointer, out: Pointer,
    normed: Pointer, inverses: Pointer, rows: tl.int32, width: tl.int32, rate: tl.float32, seed: tl.int32,
    GROUPED: tl.constexpr, KEEP: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    block, column = tl.program_id(0).to(tl.int64), tl.arange(0, COLUMNS)
    own, offset = column, tl.zeros((COLUMNS,), tl.float32)
    if GROUPED:
        own = tl.load(group_of + block) * width + column
        offset = tl.load(shifts + own, column < width, 0.0).to(tl.float32)
    weight = tl.load(weights + own, column < width, 0.0).to(tl.float32)
    bias = tl.load(biases + own, column < width, 0.0).to(tl.float32)
    for first in range(0, ROWS, TILE):
        row = block * ROWS + first + tl.arange(0, TILE)
        at, inside = row[:, None] * width + column[None, :], (row < rows)[:, None] & (column < width)[None, :]
        y = tl.load(x + at, inside, 0.0).to(tl.float32) + offset[None, :]
        if rate > 0:
            y = tl.where(tl.rand(seed, at.to(tl.int32)) >= rate, y / (1 - rate), 0.0)
        y += tl.load(residual + at, inside, 0.0).to(tl.float32)
        y = tl.where(inside, y - (tl.sum(y, 1) / width)[:, None], 0.0)
        inverse = 1 / tl.sqrt(tl.sum(y * y, 1) / width + 1e-5)
        y *= inverse[:, None]
        tl.store(out + at, y * weight[None, :] + bias[None, :], inside)
        if KEEP:
            tl.store(normed + at, y, inside)
            tl.store(inverses + row, inverse, row < rows)


@triton.jit(do_not_specialize=["rows", "seed"])
def add_norm_backward(
    grad: Pointer, normed: Pointer, inverses: Pointer, weights: Pointer, group_of: Pointer, grad_x: Pointer,
    grad_residual: Pointer, partial: Pointer, rows: tl.int32, width: tl.int32, rate: tl.float32, seed: tl.int32,
    GROUPED: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    block, column = tl.program_id(0).to(tl.int64), tl.arange(0, COLUMNS)
    own = column
    if GROUPED:
        own = tl.load(group_of + block) * width + column
    weight = tl.load(weights + own, column < width, 0.0).to(tl.float32)
    for_shift = tl.zeros((COLUMNS,), tl.float32)
    for_weight = tl.zeros((COLUMNS,), tl.float32)
    for_bias = tl.zeros((COLUMNS,), tl.float32)
    for first in range(0, ROWS, TILE):
        row = block * ROWS + first + tl.arange(0, TILE)
        at, inside = row[:, None] * width + column[None, :], (row < rows)[:, None] & (column < width)[None, :]
        g, y = tl.load(grad + at, inside, 0.0).to(tl.float32), tl.load(normed + at, inside, 0.0).to(tl.float32)
        for_weight += tl.sum(g * y, 0)
        for_bias += tl.sum(g, 0)
        g *= weight[None, :]
        g -= (tl.sum(g, 1)[:, None] + y * tl.sum(g * y, 1)[:, None]) / width
        g *= tl.load(inverses + row, row < rows, 0.0)[:, None]
        tl.store(grad_residual + at, g, inside)
        if rate > 0:
            g = tl.where(tl.rand(seed, at.to(tl.int32)) >= rate, g / (1 - rate), 0.0)
        tl.store(grad_x + at, g, inside)
        for_shift += tl.sum(g, 0)
    sums = partial + block * 3 * width + column
    tl.store(sums, for_shift, column < width)
    tl.store(sums + width, for_weight, column < width)
    tl.store(sums + 2 * width, for_bias, column < width)


@triton.jit
def _rotated(
    values: Pointer, partners: Pointer, rotations: Pointer, row: Pointer, within: Pointer, inside: Pointer,
    period: tl.int32, head_width: tl.int32, DIRECTION: tl.constexpr,
) -> Pointer:  # fmt: skip
    """`partners` holds each value's neighbour in its pair. A DIRECTION of -1 turns the pairs back."""
    cosines = rotations + (row % period)[:, None] * head_width + (within - within % 2)[None, :]
    signs = tl.where(within % 2 == 1, DIRECTION, -DIRECTION)[None, :]
    return values * tl.load(cosines, inside, 0.0) + partners * signs * tl.load(cosines + 1, inside, 0.0)


@triton.jit(do_not_specialize=["rows", "period"])
def norm_rotate(
    x: Pointer, rotations: Pointer, out: Pointer, scales: Pointer, rows: tl.int32, width: tl.int32, heads: tl.int32,
    head_width: tl.int32, period: tl.int32, gain: tl.float32, epsilon: tl.float32,
    ROTARY: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """One block of rows and one head. Only the first `heads` change, and later ones are copied."""
    row, head = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.program_id(1)
    within, first = tl.arange(0, COLUMNS), row[:, None] * width + head * head_width
    at, inside = first + within[None, :], (row < rows)[:, None] & (within < head_width)[None, :]
    y = tl.load(x + at, inside, 0.0).to(tl.float32)
    if head < heads:
        scale = tl.where(gain > 0, gain / tl.sqrt(tl.sum(y * y, 1) / head_width + epsilon), 1.0)
        tl.store(scales + row * heads + head, scale, row < rows)
        if ROTARY:
            partners = tl.load(x + first + (within ^ 1)[None, :], inside, 0.0).to(tl.float32)
            y = _rotated(y, partners, rotations, row, within, inside, period, head_width, 1)
        y *= scale[:, None]
    tl.store(out + at, y, inside)


@triton.jit(do_not_specialize=["rows", "period"])
def norm_rotate_backward(
    grad: Pointer, out: Pointer, scales: Pointer, rotations: Pointer, grad_x: Pointer, rows: tl.int32, width: tl.int32,
    heads: tl.int32, head_width: tl.int32, period: tl.int32, inverse_square: tl.float32,
    ROTARY: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """`inverse_square` is one over the squared length of a normalised head, or 0 without normalisation."""
    row, head = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.program_id(1)
    within, first = tl.arange(0, COLUMNS), row[:, None] * width + head * head_width
    at, inside = first + within[None, :], (row < rows)[:, None] & (within < head_width)[None, :]
    g = tl.load(grad + at, inside, 0.0).to(tl.float32)
    if head < heads:
        y = tl.load(out + at, inside, 0.0).to(tl.float32)
        slope = (tl.sum(g * y, 1) * inverse_square)[:, None]
        g -= y * slope
        if ROTARY:
            beside = first + (within ^ 1)[None, :]
            partners = tl.load(grad + beside, inside, 0.0).to(tl.float32)
            partners -= tl.load(out + beside, inside, 0.0).to(tl.float32) * slope
            g = _rotated(g, partners, rotations, row, within, inside, period, head_width, -1)
        g *= tl.load(scales + row * heads + head, row < rows, 0.0)[:, None]
    tl.store(grad_x + at, g, inside)


@triton.jit
def cross_entropy(
    logits: Pointer, labels: Pointer, weights: Pointer, losses: Pointer, stride: tl.int32, classes: tl.int32,
    smoothing: tl.float32, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """One row of logits."""
    row = tl.program_id(0).to(tl.int64)
    own, label = logits + row * stride, tl.load(labels + row)
    tops = tl.full((COLUMNS,), -1e30, tl.float32)
    masses = tl.zeros((COLUMNS,), tl.float32)
    totals = tl.zeros((COLUMNS,), tl.float32)
    rights = tl.zeros((COLUMNS,), tl.float32)
    for first in range(0, classes, COLUMNS):
        column = first + tl.arange(0, COLUMNS)
        z = tl.load(own + column, column < classes, 0.0).to(tl.float32)
        higher = tl.where(column < classes, tl.maximum(tops, z), tops)
        masses = masses * tl.exp(tops - higher) + tl.exp(tl.where(column < classes, z - higher, -1e30))
        tops = higher
        totals += z
        rights += tl.where(column == label, z, 0.0)
    top = tl.max(tops, 0)
    log_mass = top + tl.log(tl.sum(masses * tl.exp(tops - top), 0))
    tl.store(losses + row, log_mass - (1 - smoothing) * tl.sum(rights, 0) - smoothing * tl.sum(totals, 0) / classes)
    weight = tl.load(weights + row)
    for first in range(0, classes, COLUMNS):
        column = first + tl.arange(0, COLUMNS)
        chance = tl.exp(tl.load(own + column, column < classes, 0.0).to(tl.float32) - log_mass)
        wanted = smoothing / classes + tl.where(column == label, 1 - smoothing, 0.0)
        tl.store(own + column, (chance - wanted) * weight, column < classes)


@triton.jit(do_not_specialize=["steps"])
def attend_cached(
    q: Pointer, cache: Pointer, ancestry: Pointer, out: Pointer, q_stride: tl.int32, steps: tl.int32, width: tl.int32,
    head_width: tl.int32, scale: tl.float32, STEPS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """One hypothesis and head. It reads its ancestors' keys and values where they lie."""
    row, within = tl.program_id(0).to(tl.int64), tl.arange(0, COLUMNS)
    column, real = tl.program_id(1) * head_width + within, within < head_width
    query = tl.load(q + row * q_stride + column, real, 0.0).to(tl.float32) * scale
    top = tl.full((1,), -1e30, tl.float32)
    mass = tl.zeros((1,), tl.float32)
    mixed = tl.zeros((COLUMNS,), tl.float32)
    for first in range(0, steps, STEPS):
        step = first + tl.arange(0, STEPS)
        keys = cache + tl.load(ancestry + row * steps + step, step < steps, 0)[:, None] * 2 * width + column[None, :]
        inside = (step < steps)[:, None] & real[None, :]
        scores = tl.where(step < steps, tl.sum(tl.load(keys, inside, 0.0).to(tl.float32) * query[None, :], 1), -1e30)
        higher = tl.maximum(top, tl.max(scores, 0))
        shares, fading = tl.exp(scores - higher), tl.exp(top - higher)
        mixed = mixed * fading + tl.sum(shares[:, None] * tl.load(keys + width, inside, 0.0).to(tl.float32), 0)
        mass = mass * fading + tl.sum(shares, 0)
        top = higher
    tl.store(out + row * width + column, mixed / mass, real)
