"""One decoder writes from both ends at once, and each stream attends to the other's past (Zhou et al. 2019).

Sentence i of a batch has streams 2i, from the left, and 2i + 1, from the right. One that has ended repeats its last
state for as long as the other goes on.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, START
from m2scale.kernels import kernels_for
from m2scale.kernels.layout import Layout, to_device
from m2scale.model.causal_decoder import CausalStepper
from m2scale.model.decoder import DecoderBatch, DecoderLoss, TargetEmbeddings
from m2scale.model.layers import KVCache, SelfAttention
from m2scale.model.packed import Memory, Packed
from m2scale.packs.bidirectional.reversed import reverse_each
from m2scale.packs.common.decoder import PackDecoder, best_of, draft_limits
from m2scale.search.beam import Search, beam_search
from m2scale.search.stepper import NBest, capacity_for
from m2scale.search.torch_search import TorchRanking

_OTHERS_SHARE = 0.1


class _Paired(NamedTuple):
    own: Layout | KVCache
    other: Tensor  # with a layout, the other stream's row for each row; with a history, its ancestry


class _TwoStreamAttention(SelfAttention):
    def forward(self, x: Tensor, seen: _Paired) -> Tensor:  # type: ignore[override]
        if isinstance(seen.own, Layout):
            q, key_value = self.project(x, seen.own).tensor_split([x.shape[1]], dim=1)
            sides = key_value, key_value.index_select(0, seen.other)
            own, other = (self.attend(q, k, v, seen.own) for k, v in (side.chunk(2, dim=1) for side in sides))
        else:
            q, attend = self.update_cache(x, seen.own), kernels_for(x, self.heads).attend_cached
            own, other = (attend(q, seen.own.key_values, rows, self.heads) for rows in (seen.own.ancestry, seen.other))
        return self.finish(x, own.add(other.tanh(), alpha=_OTHERS_SHARE))


class SynchronousDecoder(PackDecoder):
    """In training one stream is the reference, and the other the model's own, which gives no answer away."""

    def __init__(self, model_config: schema.Model, adapter: int) -> None:
        super().__init__(model_config, adapter)
        for layer in self.stack.layers:
            layer.self_attention = _TwoStreamAttention(model_config, causal=True)
        self.from_right = nn.Parameter(torch.randn(model_config.width))

    def loss(self, batch: DecoderBatch) -> DecoderLoss:
        return self.training_loss(batch, np.zeros(len(batch.target), np.int64))

    def training_loss(self, batch: DecoderBatch, seeds: np.ndarray) -> DecoderLoss:
        return self._one_stream_loss(batch, batch.target.reversed(), seeds)

    def _one_stream_loss(self, batch: DecoderBatch, second_target: Sentences, seeds: np.ndarray) -> DecoderLoss:
        """Each sentence's seed chooses the stream that is teacher-forced. The other is decoded greedily."""
        with torch.no_grad():
            rows = best_of(self._search(batch.memory, draft_limits(batch.memory), Search(1), batch.embeddings)).rows()
        forced = 2 * np.arange(len(batch.target)) + seeds % 2
        for stream, *references in zip(forced, batch.target.rows(), second_target.rows(), strict=True):
            rows[stream] = references[stream % 2]
        output = self.streams(Sentences.of(rows), batch.memory, batch.embeddings).select(forced)
        return batch.cross_entropy(output, Sentences.of([rows[stream] for stream in forced]).followed_by(END).tokens)

    def streams(self, written: Sentences, memory: Memory, embeddings: TargetEmbeddings) -> Packed:
        """Each stream's states, of which each predicts its next token."""
        embedded, memory = embeddings.embedded(written.preceded_by(START)), _for_both(memory)
        layout, x = embedded.layout, embedded.states
        others = layout.row_ids() ^ 1
        rows = layout.starts[others] + np.minimum(layout.positions(), layout.lengths[others] - 1)
        seen = [_Paired(layout, to_device(np.pad(rows, (0, len(x) - len(rows))), x.device))] * len(self.stack.layers)
        return self.stack(
            Packed(self.directed(x, layout.row_ids()), layout), seen, self.stack.read(memory), memory.layout
        )

    def directed(self, x: Tensor, streams: np.ndarray) -> Tensor:
        return x + to_device(np.pad(streams % 2 == 1, (0, len(x) - len(streams))), x.device)[:, None] * self.from_right

    def generate(self, memory: Memory, limits: np.ndarray, search: Search, embeddings: TargetEmbeddings) -> list[NBest]:
        found = self._search(
            memory, limits, Search(max(1, search.beam // 2), search.length_penalty, search.no_repeat), embeddings
        )
        both = (left + reverse_each(right) for left, right in zip(found[::2], found[1::2], strict=True))
        return [sorted(own, key=lambda each: -each.score)[: search.beam] for own in both]

    def _search(self, memory: Memory, limits: np.ndarray, search: Search, embeddings: TargetEmbeddings) -> list[NBest]:
        """Each stream has a beam of its own, and hypotheses of the same rank see each other."""
        limits = np.repeat(limits, 2)
        stepper = _TwoStreamStepper(self, _for_both(memory), capacity_for(limits, search.beam), embeddings)

        def step(streams: np.ndarray, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
            return self._allowed(
                stepper.step(streams, parents, tokens), streams.repeat(len(tokens) // len(streams)), memory
            )

        return beam_search(step, TorchRanking(), limits, search)

    def _allowed(self, logits: Tensor, streams: np.ndarray, memory: Memory) -> Tensor:
        return logits


def _for_both(memory: Memory) -> Memory:
    return memory.select(np.repeat(np.arange(len(memory.layout)), 2))


class _TwoStreamStepper(CausalStepper):
    def __init__(
        self, decoder: SynchronousDecoder, memory: Memory, capacity: int, embeddings: TargetEmbeddings
    ) -> None:
        super().__init__(decoder.stack, memory, capacity, embeddings)
        self._directed = decoder.directed
        self._streams = self._ancestry.new_zeros(len(memory.layout), 1, 0)  # [streams, beam, steps], ended ones too

    def _embedded(self, sentences: np.ndarray, tokens: np.ndarray | Tensor, position: int) -> Tensor:
        streams = np.repeat(sentences, len(tokens) // len(sentences))
        return self._directed(super()._embedded(sentences, tokens, position), streams)

    def _seen(self, sentences: np.ndarray) -> list[_Paired]:  # type: ignore[override]
        live, streams = to_device(sentences, self._ancestry.device), self._ancestry.unflatten(0, (len(sentences), -1))
        if self._streams.shape[2]:
            longer = torch.cat([self._streams, self._streams[:, :, -1:]], 2)
            streams = longer.expand(-1, streams.shape[1], -1).index_copy(0, live, streams)
        self._streams = streams
        return [_Paired(own, streams[live ^ 1].flatten(0, 1)) for own in super()._seen(sentences)]
