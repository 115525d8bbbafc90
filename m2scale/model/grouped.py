"""Runs a layer of all the languages' encoders, or decoders, at once, so that a GPU's launches do not grow with them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, PAD, START
from m2scale.kernels import grouped_kernels_for, kernels_for
from m2scale.kernels.layout import BLOCK_ROWS, Groups, Layout, to_device
from m2scale.kernels.vocabulary import lookup
from m2scale.model.causal_decoder import CausalDecoder
from m2scale.model.decoder import DecoderBatch, DecoderLoss
from m2scale.model.embedding import Embedding, add_positions
from m2scale.model.encoder import Encoder
from m2scale.model.network import LanguageBatch, Network
from m2scale.model.packed import Packed

_ORDINARY = {"encoder": Encoder, "decoder": CausalDecoder}


class _GroupedLayout:
    """Several languages' sentences in one matrix. After each language, a sentence of filler completes its block."""

    def __init__(self, lengths: Sequence[np.ndarray], device: torch.device) -> None:
        self.by_language = list(map(Layout.of, lengths))
        self.fillers = [BLOCK_ROWS - layout.tokens % BLOCK_ROWS for layout in self.by_language]
        filled = [np.append(real, filler) for real, filler in zip(lengths, self.fillers, strict=True)]
        self.layout, self.groups = Layout.of(np.concatenate(filled)), Groups.of([int(n.sum()) for n in filled], device)

    def split(self, states: Tensor) -> list[Packed]:
        return list(map(Packed, states.split(self.groups.sizes), self.by_language))


class _Sublayers:
    """The same sublayer of each language. It computes what layers.py does."""

    def __init__(self, layers: Sequence[Any], name: str, rows: _GroupedLayout) -> None:
        self._members, self._rows = [getattr(layer, name) for layer in layers], rows
        self._first = self._members[0]

    def feed_forward(self, x: Tensor) -> Tensor:
        return self._finish(x, self._linear("expand", x, self._rows, relu=True))

    def self_attention(self, x: Tensor) -> Tensor:
        projected = self._linear("query_key_value", x, self._rows)
        q, k, v = self._first.norm_rotate(projected, self._rows.layout).chunk(3, dim=1)
        return self._finish(x, self._attend(q, k, v, self._rows, self._first.causal))

    def cross_attention(self, x: Tensor, memory: Tensor, keys: _GroupedLayout) -> Tensor:
        k, v = self._linear("key_value", memory, keys).chunk(2, dim=1)
        return self._finish(x, self._attend(self._linear("query", x, self._rows), k, v, keys, False))

    def _stacked(self, path: str) -> Tensor:
        return torch.stack(list(map(attrgetter(path), self._members)))

    def _linear(self, name: str, x: Tensor, rows: _GroupedLayout, relu: bool = False) -> Tensor:
        kernels = grouped_kernels_for(x)
        product = kernels.grouped_product(x, self._stacked(f"{name}.weight"), rows.groups)
        rate = self._first.dropout if relu else 0.0
        return kernels.grouped_shift(product, self._stacked(f"{name}.bias"), rows.groups, relu, rate)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, keys: _GroupedLayout, causal: bool) -> Tensor:
        heads, rate = self._first.heads, self._first.dropout
        return kernels_for(q, heads).attend(q, k, v, self._rows.layout, keys.layout, heads, causal, rate)

    def _finish(self, x: Tensor, inner: Tensor) -> Tensor:
        kernels, groups = grouped_kernels_for(x), self._rows.groups
        product = kernels.grouped_product(inner, self._stacked("output.weight"), groups)
        shifts, weights, biases = map(self._stacked, ("output.bias", "norm.weight", "norm.bias"))
        return kernels.grouped_add_norm(product, shifts, x, weights, biases, groups, self._first.dropout)


class GroupedNetwork(Network):
    """A network that groups its encoders and decoders. Shared embeddings and packs still run one at a time."""

    def training_losses(self, batches: Mapping[str, LanguageBatch], smoothing: float) -> dict[str, DecoderLoss]:
        results: dict[str, DecoderLoss] = {}
        for languages in self._language_groups("decoder", batches):
            results.update(zip(languages, self._losses(languages, batches, smoothing), strict=True))
        others = {code: batch for code, batch in batches.items() if code not in results}
        return results | super().training_losses(others, smoothing)

    def _run_encoders(self, sources: Mapping[str, Sentences]) -> dict[str, Packed]:
        results: dict[str, Packed] = {}
        for languages in self._language_groups("encoder", sources):
            x, rows = self._embed_all(languages, [sources[code] for code in languages])
            for layers in zip(*(self.module("encoder", code).layers for code in languages), strict=True):
                x = _Sublayers(layers, "self_attention", rows).self_attention(x)
                x = _Sublayers(layers, "feed_forward", rows).feed_forward(x)
            results.update(zip(languages, rows.split(x), strict=True))
        return results | super()._run_encoders({code: text for code, text in sources.items() if code not in results})

    def _language_groups(self, kind: str, languages: Collection[str]) -> list[list[str]]:
        """The languages whose modules of this kind can run together. Frozen ones have no dropout, so go apart."""
        if self.model_config.imported:  # all its languages run through the same layers
            return []
        groups = defaultdict(list)
        for code in languages:
            embedding, module = self.module("embedding", code), self.module(kind, code)
            if type(module) is _ORDINARY[kind] and type(embedding) is Embedding and embedding.tags is None:
                groups[embedding.training, module.training].append(code)
        return list(groups.values())

    def _embed_all(self, languages: list[str], texts: list[Sentences]) -> tuple[Tensor, _GroupedLayout]:
        embeddings = [self.module("embedding", code) for code in languages]
        table = torch.cat([each.weight for each in embeddings])
        rows = _GroupedLayout([text.lengths for text in texts], table.device)
        firsts = np.cumsum([0, *(len(each.weight) for each in embeddings)])
        ids = [
            first + np.pad(text.tokens, (0, filler), constant_values=PAD)
            for text, filler, first in zip(texts, rows.fillers, firsts, strict=False)
        ]
        x = add_positions(lookup(table, to_device(np.concatenate(ids), table.device)), rows.layout.positions())
        return kernels_for(x).dropout(x, embeddings[0].rate if embeddings[0].training else 0.0), rows

    def _losses(
        self, languages: list[str], batches: Mapping[str, LanguageBatch], smoothing: float
    ) -> Iterator[DecoderLoss]:
        ordered, decoders = [batches[code] for code in languages], [self.module("decoder", code) for code in languages]
        x, rows = self._embed_all(languages, [batch.target.preceded_by(START) for batch in ordered])
        keys = _GroupedLayout(
            [np.concatenate([m.layout.lengths for m in batch.memories]) for batch in ordered], x.device
        )
        zeros, parts = x.new_zeros(BLOCK_ROWS, x.shape[1]), []
        for decoder, batch, filler in zip(decoders, ordered, keys.fillers, strict=True):
            parts += [*(decoder.adapter(memory.real_states()) for memory in batch.memories), zeros[:filler]]
        memory = torch.cat(parts)
        for layers in zip(*(decoder.layers for decoder in decoders), strict=True):
            x = _Sublayers(layers, "self_attention", rows).self_attention(x)
            x = _Sublayers(layers, "cross_attention", rows).cross_attention(x, memory, keys)
            x = _Sublayers(layers, "feed_forward", rows).feed_forward(x)
        for code, batch, output in zip(languages, ordered, rows.split(x), strict=True):
            scored = DecoderBatch(
                batch.target, batch.memories[0], self.target_embeddings(code), batch.weights, smoothing
            )
            yield scored.cross_entropy(output, batch.target.followed_by(END).tokens)
