"""The ordinary autoregressive decoder, which generates one token after another from left to right."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, START
from m2scale.kernels.layout import Layout, to_device
from m2scale.model.compiled_search import CompiledSearch, can_search
from m2scale.model.decoder import Decoder, DecoderBatch, DecoderLoss, NextLogits, TargetEmbeddings
from m2scale.model.embedding import token_table
from m2scale.model.layers import Adapter, DecoderLayer, KVCache, Past, final_norm
from m2scale.model.packed import Memory, Packed
from m2scale.search.beam import Search
from m2scale.search.stepper import Hypothesis, NBest, Stepper
from m2scale.search.torch_search import search_with


class CausalDecoder(Decoder):
    def __init__(self, model_config: schema.Model, tokens: int, adapter: int = 0) -> None:
        super().__init__()
        layers = [DecoderLayer(model_config) for _ in range(model_config.decoder_layers)]
        # With a tied output, a new decoder would otherwise predict its own input with near certainty.
        layers[-1].feed_forward.norm.weight.data[::2] = -1
        self.layers = nn.ModuleList(layers)
        self.norm = final_norm(model_config)
        self.projection = None if model_config.tie_output else token_table(tokens, model_config.width)
        self.adapter = Adapter(model_config.width, adapter) if adapter else nn.Identity()

    @property
    def depth(self) -> int:
        return len(self.layers)

    def cross_key_values(self, memory: Memory) -> list[Tensor]:
        """Each layer's cross-attention keys and values, which a search computes once."""
        adapted = self.adapter(memory.states)
        return [layer.get_submodule("cross_attention.key_value")(adapted) for layer in self.layers]

    def forward(self, target: Packed, pasts: Sequence[Past], key_values: Sequence[Tensor], keys: Layout) -> Packed:
        """`pasts` is for self-attention and `key_values` for cross-attention. Each has an entry for each layer."""
        x = target.states
        for layer, past, key_value in zip(self.layers, pasts, key_values, strict=True):
            x = layer(x, target.layout, past, key_value, keys)
        return Packed(self.norm(x), target.layout)

    def decode_seq(self, embedded: Packed, memory: Memory) -> Packed:
        """The last layer's states for whole target sentences, as in teacher forcing."""
        return self(embedded, [embedded.layout] * self.depth, self.cross_key_values(memory), memory.keys)

    def loss(self, batch: DecoderBatch) -> DecoderLoss:
        """Teacher forcing: each state predicts the target's next token, and the last one its end."""
        output = self._forced(batch.target, batch.memory, batch.embeddings)
        return batch.cross_entropy(output, batch.target.followed_by(END).tokens)

    def _forced(self, target: Sentences, memory: Memory, embeddings: TargetEmbeddings) -> Packed:
        """The states at the start of each target and after each of its tokens."""
        for token in reversed((*embeddings.before_start, START)):
            target = target.preceded_by(token)
        output, skipped = self.decode_seq(embeddings.embedded(target), memory), len(embeddings.before_start)
        if not skipped:
            return output
        return output.take(np.flatnonzero(output.layout.positions() >= skipped), target.lengths - skipped)

    def generate(self, memory: Memory, limits: np.ndarray, search: Search, embeddings: TargetEmbeddings) -> list[NBest]:
        if can_search(self.layers, embeddings):
            return CompiledSearch(self.layers, self.norm, self.adapter, embeddings).beam_search(memory, limits, search)
        return search_with(partial(self.stepper, memory, embeddings=embeddings), limits, search, memory.states.device)

    def sample(
        self, memory: Memory, limits: np.ndarray, seeds: np.ndarray, k: int, top_p: float, embeddings: TargetEmbeddings
    ) -> list[Hypothesis]:
        if can_search(self.layers, embeddings):
            compiled = CompiledSearch(self.layers, self.norm, self.adapter, embeddings)
            return compiled.sample(memory, limits, seeds, k, top_p)
        return super().sample(memory, limits, seeds, k, top_p, embeddings)

    def stepper(self, memory: Memory, capacity: int, embeddings: TargetEmbeddings) -> Stepper:
        return CausalStepper(self, memory, capacity, embeddings)

    def next_logits(
        self, prefix: Sentences, unfinished: np.ndarray, memory: Memory, embeddings: TargetEmbeddings
    ) -> NextLogits:
        states = self._forced(prefix, memory, embeddings).last_states()
        return embeddings.logits(states)[: len(prefix)], None


class CausalStepper:
    """Incremental decoding. Cached keys and values never move: a hypothesis lists its ancestors' rows.

    Cross-attention keys exist once per sentence, and all of its hypotheses read them in place.
    """

    def __init__(self, decoder: CausalDecoder, memory: Memory, capacity: int, embeddings: TargetEmbeddings) -> None:
        self._decoder, self._embeddings, self._keys = decoder, embeddings, memory.keys
        self._key_values = decoder.cross_key_values(memory)
        capacity += len(embeddings.before_start) * len(memory.layout)
        self._buffers = [memory.states.new_empty(capacity, 2 * memory.states.shape[1]) for _ in range(decoder.depth)]
        self._ancestry = memory.states.new_empty(len(memory.layout), 0, dtype=torch.int64)  # [hypotheses, steps]
        self._written, self._layouts = 0, (memory.layout, memory.layout)
        for token in embeddings.before_start:
            everyone = np.arange(len(memory.layout))
            self.states(everyone, everyone, np.full(len(everyone), token))

    def step(self, sentences: np.ndarray, parents: np.ndarray | Tensor, tokens: np.ndarray | Tensor) -> Tensor:
        return self._embeddings.logits(self.states(sentences, parents, tokens))[: len(tokens)]

    def states(self, sentences: np.ndarray, parents: np.ndarray | Tensor, tokens: np.ndarray | Tensor) -> Tensor:
        count, (_, position), device = len(tokens), self._ancestry.shape, self._ancestry.device
        rows = torch.arange(self._written, self._written + count, device=device)
        self._ancestry = torch.column_stack([self._ancestry.index_select(0, to_device(parents, device)), rows])
        caches = self._caches(sentences)
        if not self._written or (len(self._layouts[0]), self._layouts[0].tokens) != (len(sentences), count):
            self._layouts = Layout.of(np.full(len(sentences), count // len(sentences))), self._keys.select(sentences)
        self._written += count
        newest = Packed(self._embedded(sentences, tokens, position), self._layouts[0])
        return self._decoder(newest, caches, self._key_values, self._layouts[1]).states

    def _caches(self, sentences: np.ndarray) -> list[KVCache]:
        return [KVCache(buffer, self._ancestry, self._written) for buffer in self._buffers]

    def _embedded(self, sentences: np.ndarray, tokens: np.ndarray | Tensor, position: int) -> Tensor:
        return self._embeddings.embed(tokens, np.full(len(tokens), position))
