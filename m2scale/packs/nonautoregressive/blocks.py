"""Semi-autoregressive decoding (Wang et al. 2018): each step generates a block of tokens."""

import numpy as np
import torch
from torch import Tensor

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, START
from m2scale.kernels import portable
from m2scale.kernels.layout import Layout, to_device
from m2scale.model.decoder import DecoderBatch, DecoderLoss, TargetEmbeddings
from m2scale.model.layers import KVCache, SelfAttention
from m2scale.model.packed import Memory, Packed
from m2scale.packs.common.decoder import PackDecoder
from m2scale.packs.nonautoregressive.parallel import best_of_logits
from m2scale.search.beam import Search
from m2scale.search.stepper import IMPOSSIBLE, Hypothesis, NBest, capacity_for


class _BlockAttention(SelfAttention):
    """Self-attention with a relaxed causal mask: a token also sees the rest of its block."""

    def __init__(self, model_config: schema.Model, block: int) -> None:
        super().__init__(model_config, causal=True)
        self.block = block

    def attend(self, q: Tensor, k: Tensor, v: Tensor, layout: Layout) -> Tensor:
        return portable.attend(q, k, v, layout, layout, self.heads, True, self.dropout, self.block)


class SemiAutoregressiveDecoder(PackDecoder):
    """A block's input is the previous block reversed, so its first token starts out as an ordinary step."""

    def __init__(self, model_config: schema.Model, adapter: int) -> None:
        super().__init__(model_config, adapter)
        for layer in self.stack.layers:
            layer.self_attention = _BlockAttention(model_config, self.settings.block)
        self.places = torch.nn.Parameter(2 * torch.randn(self.settings.block, model_config.width))
        self.places.data[0] = 0

    def loss(self, batch: DecoderBatch) -> DecoderLoss:
        size = self.settings.block
        labels = Sentences.of([row + [END] * (size - len(row) % size) for row in batch.target.rows()])
        blocks, layout = np.roll(labels.tokens.reshape(-1, size), 1, axis=0), Layout.of(labels.lengths)
        blocks[layout.starts // size] = START
        inputs = Packed(self._embed(blocks, layout.positions(), batch.embeddings), layout)
        return batch.cross_entropy(self.stack.decode_seq(inputs, batch.memory), labels.tokens)

    def generate(self, memory: Memory, limits: np.ndarray, search: Search, embeddings: TargetEmbeddings) -> list[NBest]:
        size, like, key_values = self.settings.block, memory.states, self.stack.cross_key_values(memory)
        buffers = [like.new_empty(capacity_for(limits + size), 2 * like.shape[1]) for _ in self.stack.layers]
        outputs, totals = [list[int]() for _ in limits], np.zeros(len(limits))
        live, blocks = np.arange(len(limits)), np.full((len(limits), size), START)
        ancestry, stored = np.empty((len(limits), 0), np.int64), 0
        while len(live):
            length = ancestry.shape[1]
            ancestry = np.column_stack([ancestry, stored + np.arange(blocks.size).reshape(-1, size)])
            rows = to_device(np.repeat(ancestry, size, axis=0), like.device)
            x = self._embed(blocks, np.tile(length + np.arange(size), len(live)), embeddings)
            newest = Packed(x, Layout.of(np.full(len(live), size)))
            caches = [KVCache(buffer, rows, stored, new_tokens=size) for buffer in buffers]
            logits = embeddings.logits(self.stack(newest, caches, key_values, memory.layout.select(live)).states)
            if not length:
                logits[::size, END] = IMPOSSIBLE
            tokens, log_probs = (each.reshape(-1, size) for each in best_of_logits(logits[: blocks.size]))
            kept = ((tokens == END).cumsum(1) == 0) & (length + np.arange(size) < limits[live, None])
            totals[live] += (log_probs * (np.arange(size) <= kept.sum(1, keepdims=True))).sum(1)
            for sentence, block, mask in zip(live, tokens, kept, strict=True):
                outputs[sentence] += block[mask].tolist()
            stored, unfinished = stored + blocks.size, kept[:, -1]
            live, blocks, ancestry = live[unfinished], tokens[unfinished], ancestry[unfinished]
        pairs = zip(outputs, totals.tolist(), strict=True)
        return [[Hypothesis(row, total / (len(row) + 1) ** search.length_penalty)] for row, total in pairs]

    def _embed(self, blocks: np.ndarray, positions: np.ndarray, embeddings: TargetEmbeddings) -> Tensor:
        x = embeddings.embed(blocks[:, ::-1].ravel(), positions)
        return x + self.places.repeat(-(-len(x) // len(self.places)), 1)[: len(x)]
