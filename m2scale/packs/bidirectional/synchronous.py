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
from m2scale.model.layers import Past, SelfAttention
from m2scale.model.packed import Memory, Packed
from m2scale.packs.bidirectional.reversed import reverse_each
from m2scale.packs.common.decoder import PackDecoder, best_of, draft_limits
from m2scale.search.beam import Search, beam_search
from m2scale.search.stepper import NBest, capacity_for
from m2scale.search.torch_search import TorchRanking

_OTHER_STREAM_WEIGHT = 0.1
_ONE_ROW_IN = 4  # a generated stream costs several times what a teacher-forced one does


class _TwoPasts(NamedTuple):
    same: Past
    other: Tensor  # with a layout, the other stream's row for each row; with a cache, the other stream's ancestry
    sees_other: Tensor | None = None  # [rows, 1]; None if all do


class _TwoStreamAttention(SelfAttention):
    def forward(self, x: Tensor, pasts: _TwoPasts) -> Tensor:  # type: ignore[override]
        past, other_rows, sees_other = pasts
        if isinstance(past, Layout):
            q, key_value = self.project(x, past).tensor_split([x.shape[1]], dim=1)
            sides = key_value, key_value.index_select(0, other_rows)
            same, other = (self.attend(q, k, v, past) for k, v in (side.chunk(2, dim=1) for side in sides))
        else:
            q, attend = self.update_cache(x, past), kernels_for(x, self.heads).attend_cached
            same, other = (attend(q, past.key_values, rows, self.heads) for rows in (past.ancestry, other_rows))
        other = other if sees_other is None else other * sees_other
        return self.finish(x, same.add(other.tanh(), alpha=_OTHER_STREAM_WEIGHT))


class SynchronousDecoder(PackDecoder):
    """In training, a stream may see only a generated one, since the reference would give the answer away.

    Most sentences therefore train both streams apart, and the rest train one stream beside the other's greedy output.
    """

    def __init__(self, model_config: schema.Model, adapter: int) -> None:
        super().__init__(model_config, adapter)
        for layer in self.stack.layers:
            layer.self_attention = _TwoStreamAttention(model_config, causal=True)
        self.from_right = nn.Parameter(torch.randn(model_config.width))

    def loss(self, batch: DecoderBatch) -> DecoderLoss:
        return self.training_loss(batch, np.zeros(len(batch.target), np.int64))

    def training_loss(self, batch: DecoderBatch, seeds: np.ndarray) -> DecoderLoss:
        return self._streams_loss(batch, batch.target.reversed(), seeds, seeds // 2 % _ONE_ROW_IN != 0)

    def _streams_loss(
        self, batch: DecoderBatch, second_target: Sentences, seeds: np.ndarray, apart: np.ndarray
    ) -> DecoderLoss:
        """Each sentence's seed chooses the stream that is reported. The other is generated, unless they are `apart`."""
        sentences = np.arange(len(batch.target))
        rows = [row for both in zip(batch.target.rows(), second_target.rows(), strict=True) for row in both]
        forced = 2 * sentences + seeds % 2
        if not apart.all():
            with torch.no_grad():
                memory = batch.memory.select(sentences[~apart])
                generated = best_of(self._search(memory, draft_limits(memory), Search(1), batch.embeddings)).rows()
            for place, stream in enumerate(forced[~apart] ^ 1):
                rows[stream] = generated[2 * place + stream % 2]
        targets, trained = Sentences.of(rows), np.concatenate([forced, forced[apart] ^ 1])
        output = self.streams(targets, batch.memory, batch.embeddings, apart).select(trained)
        labels = targets.select(trained).followed_by(END).tokens
        loss = batch._replace(weights=batch.weights[trained // 2]).cross_entropy(output, labels)
        return DecoderLoss(loss.total, loss.losses[: len(sentences)], output.select(sentences))

    def streams(
        self, targets: Sentences, memory: Memory, embeddings: TargetEmbeddings, apart: np.ndarray | None = None
    ) -> Packed:
        """The states of both streams of each sentence, teacher-forced on `targets`, which has a row for each stream."""
        embedded, memory = embeddings.embedded(targets.preceded_by(START)), _per_stream(memory)
        layout, x = embedded.layout, embedded.states
        others = layout.row_ids() ^ 1
        rows = layout.starts[others] + np.minimum(layout.positions(), layout.lengths[others] - 1)
        filler = 0, len(x) - len(rows)
        sees_other = None if apart is None else to_device(np.pad(~apart[others // 2], filler), x.device)[:, None]
        pasts = [_TwoPasts(layout, to_device(np.pad(rows, filler), x.device), sees_other)] * self.stack.depth
        inputs = Packed(self.add_direction(x, layout.row_ids()), layout)
        return self.stack(inputs, pasts, self.stack.cross_key_values(memory), memory.layout)

    def add_direction(self, x: Tensor, streams: np.ndarray) -> Tensor:
        is_from_right = to_device(np.pad(streams % 2 == 1, (0, len(x) - len(streams))), x.device)
        return x + is_from_right[:, None] * self.from_right

    def generate(self, memory: Memory, limits: np.ndarray, search: Search, embeddings: TargetEmbeddings) -> list[NBest]:
        half = Search(max(1, search.beam // 2), search.length_penalty, search.no_repeat)
        found = self._search(memory, limits, half, embeddings)
        both = (left + reverse_each(right) for left, right in zip(found[::2], found[1::2], strict=True))
        return [sorted(n_best, key=lambda each: -each.score)[: search.beam] for n_best in both]

    def _search(self, memory: Memory, limits: np.ndarray, search: Search, embeddings: TargetEmbeddings) -> list[NBest]:
        """An n-best list for each stream. Each has a separate beam, and hypotheses of the same rank see each other."""
        limits = np.repeat(limits, 2)
        stepper = _TwoStreamStepper(self, _per_stream(memory), capacity_for(limits, search.beam), embeddings)

        def step(streams: np.ndarray, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
            logits = stepper.step(streams, parents, tokens)
            return self._restrict(logits, streams.repeat(len(tokens) // len(streams)), memory)

        return beam_search(step, TorchRanking(), limits, search)

    def _restrict(self, logits: Tensor, streams: np.ndarray, memory: Memory) -> Tensor:
        """A subclass rules out the tokens that a stream may not generate."""
        return logits


def _per_stream(memory: Memory) -> Memory:
    return memory.select(np.repeat(np.arange(len(memory.layout)), 2))


class _TwoStreamStepper(CausalStepper):
    def __init__(
        self, decoder: SynchronousDecoder, memory: Memory, capacity: int, embeddings: TargetEmbeddings
    ) -> None:
        super().__init__(decoder.stack, memory, capacity, embeddings)
        self._add_direction = decoder.add_direction
        self._streams = self._ancestry.new_zeros(len(memory.layout), 1, 0)  # [streams, beam, steps], ended ones too

    def _embedded(self, sentences: np.ndarray, tokens: np.ndarray | Tensor, position: int) -> Tensor:
        streams = np.repeat(sentences, len(tokens) // len(sentences))
        return self._add_direction(super()._embedded(sentences, tokens, position), streams)

    def _caches(self, sentences: np.ndarray) -> list[_TwoPasts]:  # type: ignore[override]
        live, streams = to_device(sentences, self._ancestry.device), self._ancestry.unflatten(0, (len(sentences), -1))
        if self._streams.shape[2]:
            longer = torch.cat([self._streams, self._streams[:, :, -1:]], 2)
            streams = longer.expand(-1, streams.shape[1], -1).index_copy(0, live, streams)
        self._streams = streams
        return [_TwoPasts(cache, streams[live ^ 1].flatten(0, 1)) for cache in super()._caches(sentences)]
