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
from m2scale.search.beam import Search, beam_search
from m2scale.search.stepper import IMPOSSIBLE, NBest, capacity_for
from m2scale.search.torch_search import TorchRanking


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
        inputs = Packed(self.embed(blocks, layout.positions(), batch.embeddings), layout)
        return batch.cross_entropy(self.stack.decode_seq(inputs, batch.memory), labels.tokens)

    def generate(self, memory: Memory, limits: np.ndarray, search: Search, embeddings: TargetEmbeddings) -> list[NBest]:
        stepper = _BlockStepper(self, memory, capacity_for(limits + self.settings.block, search.beam), embeddings)
        return beam_search(stepper.step, TorchRanking(), limits, search)

    def embed(self, blocks: np.ndarray, positions: np.ndarray, embeddings: TargetEmbeddings) -> Tensor:
        x = embeddings.embed(blocks[:, ::-1].ravel(), positions)
        return x + self.places.repeat(-(-len(x) // len(self.places)), 1)[: len(x)]


class _BlockStepper:
    """Gives a search one token's logits at a time, and runs the decoder only when a block is complete."""

    def __init__(
        self, decoder: SemiAutoregressiveDecoder, memory: Memory, capacity: int, embeddings: TargetEmbeddings
    ) -> None:
        self._decoder, self._embeddings, self._keys, like = decoder, embeddings, memory.layout, memory.states
        self._size, self._key_values = decoder.settings.block, decoder.stack.cross_key_values(memory)
        self._buffers = [like.new_empty(capacity, 2 * like.shape[1]) for _ in decoder.stack.layers]
        self._ancestry, self._stored = np.empty((len(memory.layout), 0), np.int64), 0
        self._block = np.full((len(memory.layout), self._size - 1), START)  # each hypothesis's tokens of this block
        self._logits, self._rows = like.new_empty(0), np.arange(len(memory.layout))  # and its first row of the logits

    def step(self, sentences: np.ndarray, parents: np.ndarray, tokens: np.ndarray) -> Tensor:
        self._ancestry, self._rows = self._ancestry[parents], self._rows[parents]
        self._block = np.column_stack([self._block[parents], tokens])
        if self._block.shape[1] == self._size:
            self._logits = self._next_block(sentences)
            self._block, self._rows = self._block[:, :0], self._size * np.arange(len(tokens))
        return self._logits.index_select(0, to_device(self._rows + self._block.shape[1], self._logits.device))

    def _next_block(self, sentences: np.ndarray) -> Tensor:
        blocks, size, length = self._block, self._size, self._ancestry.shape[1]
        self._ancestry = np.column_stack([self._ancestry, self._stored + np.arange(blocks.size).reshape(-1, size)])
        rows = to_device(np.repeat(self._ancestry, size, axis=0), self._logits.device)
        caches = [KVCache(buffer, rows, self._stored, new_tokens=size) for buffer in self._buffers]
        self._stored += blocks.size
        x = self._decoder.embed(blocks, np.tile(length + np.arange(size), len(blocks)), self._embeddings)
        newest = Packed(x, Layout.of(np.full(len(sentences), blocks.size // len(sentences))))
        output = self._decoder.stack(newest, caches, self._key_values, self._keys.select(sentences))
        logits = self._embeddings.logits(output.states)
        if not length:
            logits[::size, END] = IMPOSSIBLE
        return logits
