"""Translates with the current weights during training, for terms that generate text and for validation."""

from functools import cache, cached_property, partial

import numpy as np
import torch
from torch import Tensor

from m2scale.data.language_model import LanguageModel
from m2scale.data.lexicon import Lexicon
from m2scale.data.prepared import Manifest
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END
from m2scale.languages.direction import Direction
from m2scale.model.network import Network
from m2scale.model.packed import Memory
from m2scale.search.beam import Search, length_limits
from m2scale.search.sampling import sample
from m2scale.search.stepper import capacity_for


class LiveTranslator:
    def __init__(self, network: Network, manifest: Manifest) -> None:
        self._network, self._manifest, self._longest = network, manifest, manifest.longest_row
        self.vocabulary = cache(manifest.vocabulary)
        self.language_model = cache(partial(LanguageModel.of, manifest))
        self._lexicon = cache(partial(Lexicon.of, manifest))

    def greedy(self, language: str, memory: Memory, limits: np.ndarray) -> list[list[int]]:
        """Greedy decoding of a memory into a language."""
        generator = self._network.generator(language, self.vocabulary(language))
        # Weights that are not finite give no hypothesis.
        return [found[0].tokens if found else [] for found in generator.generate(memory, limits, Search(beam=1))]

    def translate(self, text: Sentences, source: str, target: str) -> Sentences:
        """Greedy translations, cut to the length of the longest training sentence, since they are trained on."""
        with self._network.evaluating():
            (memory,) = self._network.encode([source], [text])
            return Sentences.of(self.greedy(target, memory, np.minimum(length_limits(text), self._longest)))

    def sample(self, text: Sentences, source: str, target: str, seeds: np.ndarray, top_k: int) -> Sentences:
        """Translations by top-k sampling, with a seed for each row."""
        with self._network.evaluating():
            (memory,), limits = self._network.encode([source], [text]), np.minimum(length_limits(text), self._longest)
            stepper = self._network.generator(target, self.vocabulary(target)).stepper(memory, capacity_for(limits))
            return Sentences.of([each.tokens for each in sample(stepper, limits, seeds.astype(np.uint64), top_k, 1.0)])

    def word_by_word(self, text: Sentences, source: str, target: str) -> Sentences:
        """Translations by the lexicon that was induced from monolingual text."""
        lines = map(self._lexicon(source, target).translate, map(self.vocabulary(source).decode, text.rows()))
        return Sentences.of([self.vocabulary(target).encode(line)[: self._longest] for line in lines])

    @cached_property
    def without_pack(self) -> "LiveTranslator":
        return LiveTranslator(self._network.without_pack, self._manifest)

    def source_gradient(self, pair: Direction, text: Sentences, target: Sentences) -> tuple[Tensor, Tensor]:
        """The source's embedding table, and the loss's gradient for each source token's vector. No module gets any."""
        network, source = self._network, text.followed_by(END)
        with network.evaluating(), torch.enable_grad():
            embedded = network.embed(pair.source, source)
            embedded.states.requires_grad_()
            loss = network.loss(pair.target, target, network.encode_embedded(pair.source, embedded)).total
            (gradient,) = torch.autograd.grad(loss, embedded.states)
        real = np.delete(np.arange(len(source.tokens)), source.lengths.cumsum() - 1)
        return network.module("embedding", pair.source).weight.detach().float(), gradient[real].float()
