"""Transformer layers. States are [rows, width], and a Layout says which rows form a sentence."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.kernels import kernels_for
from m2scale.kernels.layout import Layout
from m2scale.kernels.linear import Linear
from m2scale.model.rotary import rotations_between, token_rotations

QK_NORM_GAIN = 1.3  # the root mean square of a normalised head; stored models depend on it
_SMOOTH_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"gelu": F.gelu, "swish": F.silu}


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """[positions, width]: sines, then cosines, at wavelengths from 2π to 10000 × 2π."""
    angles = positions[:, None] * 10000 ** -(torch.arange(0, width, 2, device=positions.device) / width)
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class Sublayer(nn.Module):
    """The base of attention and feed-forward blocks: their output projection, residual connection and layer norm."""

    def __init__(self, model_config: schema.Model, inner_width: int) -> None:
        super().__init__()
        self.heads, self.rate, self.pre_norm = model_config.heads, model_config.dropout, model_config.pre_norm
        self.output = Linear(inner_width, model_config.width)
        self.norm = nn.LayerNorm(model_config.width)

    @property
    def dropout(self) -> float:
        return self.rate if self.training else 0.0

    def start(self, x: Tensor) -> Tensor:
        """What the block's first projection reads."""
        return self.norm(x) if self.pre_norm else x

    def finish(self, x: Tensor, inner: Tensor) -> Tensor:
        """x + dropout(output(inner)), where x is the block's input. Post-norm layers normalise the sum."""
        if self.pre_norm:
            return x + kernels_for(x).dropout(self.output(inner), self.dropout)
        return kernels_for(x).add_norm(self.output(inner), x, self.norm.weight, self.norm.bias, self.dropout)


class FeedForward(Sublayer):
    def __init__(self, model_config: schema.Model) -> None:
        super().__init__(model_config, model_config.feed_forward)
        self.expand = Linear(model_config.width, model_config.feed_forward)
        self.activation = model_config.imported.activation if model_config.imported else "relu"

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.expand(self.start(x))
        if self.activation == "relu":
            return self.finish(x, kernels_for(hidden).relu_dropout(hidden, self.dropout))
        return self.finish(x, kernels_for(hidden).dropout(_SMOOTH_ACTIVATIONS[self.activation](hidden), self.dropout))


class KVCache(NamedTuple):
    """One self-attention's key-value cache in a search."""

    key_values: Tensor  # [capacity, 2 × width]
    ancestry: Tensor  # [hypotheses, positions]: the cache row of each of a hypothesis's tokens, the new ones included
    first: int  # the cache row where this step starts writing
    new_tokens: int = 1  # how many tokens this step adds to each hypothesis, in neighbouring rows


Past = Layout | KVCache  # what self-attention sees: whole sentences, or the earlier steps of a search


class SelfAttention(Sublayer):
    """Multi-head self-attention, optionally with normalised queries and keys and with rotary positions."""

    def __init__(self, model_config: schema.Model, causal: bool) -> None:
        super().__init__(model_config, model_config.width)
        self.causal, self.rotary = causal, model_config.rotary
        self.head_width = model_config.width // model_config.heads
        self.qk_gain = QK_NORM_GAIN if model_config.qk_norm else 0.0
        self.query_key_value = Linear(model_config.width, 3 * model_config.width)

    def forward(self, x: Tensor, past: Past) -> Tensor:
        """Attends within whole sentences, given their layout; or takes one step of a search, given its cache."""
        if isinstance(past, Layout):
            q, k, v = self.project(x, past).chunk(3, dim=1)
            return self.finish(x, self.attend(q, k, v, past))
        attend = kernels_for(x, self.heads).attend_cached
        return self.finish(x, attend(self.update_cache(x, past), past.key_values, past.ancestry, self.heads))

    def project(self, x: Tensor, past: Past) -> Tensor:
        """[rows, 3 × width]: the queries, keys and values, ready for attention."""
        return self.norm_rotate(self.query_key_value(self.start(x)), past)

    def norm_rotate(self, projected: Tensor, past: Past) -> Tensor:
        """Normalises and rotates the queries and keys in the output of `query_key_value`, as the settings ask."""
        if not (self.rotary or self.qk_gain):
            return projected
        rotations = self._rotations(past, projected.device) if self.rotary else None
        kernels, columns = kernels_for(projected, 3 * self.heads), 2 * self.heads * self.head_width
        return kernels.norm_rotate(projected, columns, self.head_width, self.qk_gain, rotations)

    def _rotations(self, past: Past, device: torch.device) -> Tensor:
        if isinstance(past, Layout):
            return token_rotations(past, self.head_width, device)
        length = past.ancestry.shape[1]
        return rotations_between(length - past.new_tokens, length, self.head_width, device)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, layout: Layout) -> Tensor:
        return kernels_for(q, self.heads).attend(q, k, v, layout, layout, self.heads, self.causal, self.dropout)

    def update_cache(self, x: Tensor, cache: KVCache) -> Tensor:
        """Writes the new tokens' keys and values into the cache, and returns their queries."""
        q, key_value = self.project(x, cache).tensor_split([x.shape[1]], dim=1)
        cache.key_values[cache.first : cache.first + len(cache.ancestry)] = key_value[: len(cache.ancestry)]
        return q


class CrossAttention(Sublayer):
    def __init__(self, model_config: schema.Model) -> None:
        super().__init__(model_config, model_config.width)
        self.query = Linear(model_config.width, model_config.width)
        self.key_value = Linear(model_config.width, 2 * model_config.width)

    @torch.no_grad()
    def init_diagonal(self, sharpness: float) -> None:
        """Sets the projections to scaled identities, so that query i first attends to position i and copies it.

        From random weights every query reads the same average, and learning stalls until that symmetry breaks.
        """
        identity = torch.eye(len(self.query.weight))
        self.query.weight.copy_(sharpness * identity)
        self.key_value.weight.copy_(torch.cat([sharpness * identity, identity]))

    def forward(self, x: Tensor, layout: Layout, key_value: Tensor, keys: Layout) -> Tensor:
        """`key_value` is self.key_value(memory), which decoding computes once for all its steps."""
        q, (k, v) = self.query(self.start(x)), key_value.chunk(2, dim=1)
        mixed = kernels_for(x, self.heads).attend(q, k, v, layout, keys, self.heads, False, self.dropout)
        return self.finish(x, mixed)


def final_norm(model_config: schema.Model) -> nn.Module:
    """What follows the last layer of a stack. Post-norm layers need nothing."""
    return nn.LayerNorm(model_config.width) if model_config.pre_norm else nn.Identity()


class Adapter(nn.Module):
    """A residual bottleneck that adapts the bridge's output to one language. It starts as the identity."""

    def __init__(self, width: int, inner_width: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, inner_width), nn.Linear(inner_width, width, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.up(self.down(x).relu())


class EncoderLayer(nn.Module):
    def __init__(self, model_config: schema.Model) -> None:
        super().__init__()
        self.self_attention = SelfAttention(model_config, causal=False)
        self.feed_forward = FeedForward(model_config)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        return self.feed_forward(self.self_attention(x, layout))


class BridgeLayer(nn.Module):
    def __init__(self, model_config: schema.Model) -> None:
        super().__init__()
        self.cross_attention = CrossAttention(model_config)
        self.feed_forward = FeedForward(model_config)

    def forward(self, x: Tensor, layout: Layout, memory: Tensor, keys: Layout) -> Tensor:
        return self.feed_forward(self.cross_attention(x, layout, self.cross_attention.key_value(memory), keys))


class DecoderLayer(nn.Module):
    def __init__(self, model_config: schema.Model) -> None:
        super().__init__()
        self.self_attention = SelfAttention(model_config, causal=True)
        self.cross_attention = CrossAttention(model_config)
        self.cross_attention.init_diagonal(sharpness=1)
        self.feed_forward = FeedForward(model_config)

    def forward(self, x: Tensor, layout: Layout, past: Past, key_value: Tensor, keys: Layout) -> Tensor:
        return self.feed_forward(self.cross_attention(self.self_attention(x, past), layout, key_value, keys))
