"""One step of a search's self-attention, which reads each hypothesis's keys and values where they lie."""

import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor as Block

from m2scale.kernels.gpu.launch import launch, power_of_two


@triton.jit(do_not_specialize=["steps"])
def _attend_cached(
    q: Block, cache: Block, ancestry: Block, out: Block, q_stride: tl.int32, steps: tl.int32, width: tl.int32,
    head_width: tl.int32, scale: tl.float32, STEPS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """One hypothesis and head."""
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


def attend_cached(q: Tensor, cache: Tensor, ancestry: Tensor, heads: int) -> Tensor:
    (rows, steps), out, head_width = ancestry.shape, q.new_zeros(q.shape), q.shape[1] // heads
    sizes = q.stride(0), steps, q.shape[1], head_width, head_width**-0.5
    tiling = {"STEPS": 16, "COLUMNS": power_of_two(head_width), "num_warps": 1}
    launch(_attend_cached, (rows, heads), q, cache, ancestry, out, *sizes, **tiling)
    return out
