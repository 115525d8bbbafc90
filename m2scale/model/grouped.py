"""Runs a layer of all the languages' encoders, or decoders, at once, so that a GPU's launches do not grow with them.

It needs Triton. Its backward pass adds the layers' gradients to each parameter's `main_grad`, and not to `grad`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, START
from m2scale.kernels.gpu.dropout import draw_masks
from m2scale.kernels.gpu.embedding import embed
from m2scale.kernels.gpu.groups import Groups, Weights, addresses_of
from m2scale.kernels.gpu.rotary import NormRotation
from m2scale.kernels.gpu.sublayers import Rows, Sublayer
from m2scale.kernels.layout import Layout, to_device
from m2scale.kernels.vocabulary import projected_loss
from m2scale.model.causal_decoder import CausalDecoder
from m2scale.model.decoder import DecoderLoss
from m2scale.model.embedding import Embedding, position_table
from m2scale.model.encoder import Encoder
from m2scale.model.keys import BRIDGE, ModuleKey, key_of
from m2scale.model.layers import CrossAttention, SelfAttention
from m2scale.model.network import LanguageBatch, Network
from m2scale.model.packed import Memory, Packed
from m2scale.model.rotary import rotations_between

_ORDINARY = {"encoder": Encoder, "decoder": CausalDecoder}


class GroupedNetwork(Network):
    """A network that groups its encoders and decoders. Shared embeddings and packs still run one at a time."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._addresses = cache(_addresses)  # a module's weights stay in place once it runs

    def training_losses(self, batches: Mapping[str, LanguageBatch], smoothing: float) -> dict[str, DecoderLoss]:
        results: dict[str, DecoderLoss] = {}
        for languages in self._language_groups("decoder", batches):
            results.update(zip(languages, self._losses(languages, batches, smoothing), strict=True))
        others = {code: batch for code, batch in batches.items() if code not in results}
        return results | super().training_losses(others, smoothing)

    def _run_encoders(self, sources: Mapping[str, Sentences]) -> dict[str, Packed]:
        results: dict[str, Packed] = {}
        for languages in self._language_groups("encoder", sources):
            texts = [sources[code] for code in languages]
            x, rows, positions = self._embed_all(languages, texts)
            x = self._run_layers([self.module("encoder", code) for code in languages], x, rows, positions)
            parts = zip(x.split(rows.groups.sizes), texts, strict=True)
            results.update(zip(languages, (Packed(own, Layout.of(text.lengths)) for own, text in parts), strict=True))
        return results | super()._run_encoders({code: text for code, text in sources.items() if code not in results})

    def _run_bridge(self, encoded: Packed) -> Memory:
        if BRIDGE not in self.modules or self._is_overlaid(BRIDGE):
            return self.bridge(encoded)
        bridge, keys = self.modules[BRIDGE], _one_group(encoded)
        if isinstance(bridge, Encoder):
            positions = to_device(encoded.layout.positions(), encoded.states.device)
            return Packed(self._run_layers([bridge], encoded.states, keys, positions), encoded.layout)
        queries = bridge.queries_for(encoded)
        rows = keys if queries.layout is encoded.layout else _one_group(queries)
        return Packed(self._run_layers([bridge], queries.states, rows, memory=(encoded.states, keys)), queries.layout)

    def _is_overlaid(self, key: ModuleKey) -> bool:
        pack = self.model_config.pack
        return pack is not None and key._replace(pack=pack.name) in self.modules

    def _language_groups(self, kind: str, languages: Collection[str]) -> list[list[str]]:
        """The languages whose modules of this kind can run together. Frozen ones go apart."""
        groups = defaultdict(list)
        for code in languages:
            keys = [key_of(each, code, self.model_config) for each in ("embedding", kind)]
            if any(map(self._is_overlaid, keys)):
                continue
            embedding, module = (self.modules[key] for key in keys)
            if type(module) is _ORDINARY[kind] and type(embedding) is Embedding and embedding.tags is None:
                learns = next(module.parameters()).requires_grad
                groups[embedding.training, embedding.weight.requires_grad, module.training, learns].append(code)
        return list(groups.values())

    def _embed_all(self, languages: list[str], texts: list[Sentences]) -> tuple[Tensor, Rows, Tensor]:
        """The first states of all the texts, their rows, and each row's position in its sentence."""
        embeddings, joined = [self.module("embedding", code) for code in languages], Sentences.join(texts)
        table, rate = embeddings[0].weight, embeddings[0].rate if embeddings[0].training else 0.0
        rows = Rows(Layout.of(joined.lengths), Groups([len(text.tokens) for text in texts], table.device))
        tokens, positions = (to_device(each, table.device) for each in (joined.tokens, rows.layout.positions()))
        tables = Weights(to_device(np.array(list(map(addresses_of, embeddings))), table.device), len(table))
        sinusoids = position_table(int(joined.lengths.max()), table.shape[1], table.device, table.dtype)
        return embed(table, tokens, positions, sinusoids, tables, rows.groups, rate), rows, positions

    def _run_layers(
        self,
        modules: Sequence[Any],
        x: Tensor,
        rows: Rows,
        positions: Tensor | None = None,
        memory: tuple[Tensor, Rows] | None = None,
    ) -> Tensor:
        """Each group's rows through its own module's layers. Self-attention needs `positions`, and cross `memory`."""
        addresses = iter(to_device(np.stack([self._addresses(module) for module in modules], axis=1), x.device))
        sublayers, heads, how = _sublayers(modules[0]), self.model_config.heads, None
        masks = draw_masks(sublayers[0].dropout if sublayers else 0.0)
        for sublayer in sublayers:
            weights = {name: Weights(next(addresses), part.weight.shape[0]) for name, part in sublayer.named_children()}
            grouped = Sublayer(weights, sublayer.norm.weight, rows, masks)
            if isinstance(sublayer, SelfAttention):
                assert positions is not None
                how = how or _norm_rotation(sublayer, rows.layout, positions)
                x = grouped.self_attention(x, heads, sublayer.causal, how)
            elif isinstance(sublayer, CrossAttention):
                assert memory is not None
                x = grouped.cross_attention(x, heads, *memory)
            else:
                x = grouped.feed_forward(x)
        return x

    def _losses(
        self, languages: list[str], batches: Mapping[str, LanguageBatch], smoothing: float
    ) -> Iterator[DecoderLoss]:
        ordered, decoders = [batches[code] for code in languages], [self.module("decoder", code) for code in languages]
        x, rows, positions = self._embed_all(languages, [batch.target.preceded_by(START) for batch in ordered])
        memories = [
            (decoder, memory) for decoder, batch in zip(decoders, ordered, strict=True) for memory in batch.memories
        ]
        keys = Rows(
            Layout.of(np.concatenate([memory.layout.lengths for _, memory in memories])),
            Groups([sum(memory.layout.tokens for memory in batch.memories) for batch in ordered], x.device),
        )
        adapted = torch.cat([decoder.adapter(memory.real_states()) for decoder, memory in memories])
        x = self._run_layers(decoders, x, rows, positions, (adapted, keys))

        labels = Sentences.join([batch.target for batch in ordered]).followed_by(END).tokens
        scales = np.concatenate([batch.weights for batch in ordered], dtype=np.float32).repeat(rows.layout.lengths)
        parts = [
            each.split(rows.groups.sizes) for each in (x, to_device(labels, x.device), to_device(scales, x.device))
        ]
        scored = [
            projected_loss(states, self.target_embeddings(code).projection, wanted, weights, smoothing)
            for code, states, wanted, weights in zip(languages, *parts, strict=True)
        ]
        sums = rows.layout.sums(torch.cat([losses for _, losses in scored])).split(
            [len(each.target) for each in ordered]
        )
        for batch, states, (total, losses), own in zip(ordered, parts[0], scored, sums, strict=True):
            yield DecoderLoss(total, own, Packed(states, Layout.of(batch.target.lengths + 1)), losses)


def _sublayers(module: Any) -> list[Any]:
    """In the order in which they run, which is that in which layers.py makes them."""
    return [sublayer for layer in module.layers for sublayer in layer.children()]


def _addresses(module: nn.Module) -> np.ndarray:
    return np.array([addresses_of(part) for sublayer in _sublayers(module) for part in sublayer.children()])


def _one_group(packed: Packed) -> Rows:
    return Rows(packed.layout, Groups([len(packed.states)], packed.states.device))


def _norm_rotation(attention: SelfAttention, layout: Layout, positions: Tensor) -> NormRotation | None:
    if not (attention.rotary or attention.qk_gain):
        return None
    width, longest = attention.head_width, int(layout.lengths.max())
    turns = (
        rotations_between(0, longest, width, positions.device).index_select(0, positions) if attention.rotary else None
    )
    return NormRotation(2 * attention.heads * width, width, attention.qk_gain, turns)
