"""Translation with the weights as they are now, for terms that write text and for validation."""

from functools import cache, cached_property, partial

import numpy as np
import torch
from torch import Tensor

from m2scale.data.language_model import LanguageModel
from m2scale.data.lexicon import Lexicon
from m2scale.data.prepared import Manifest
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END
from m2scale.model.network import Network
from m2scale.model.packed import Memory
from m2scale.search.batching import batches_by_length
from m2scale.search.beam import Search, length_limits
from m2scale.search.sampling import sample
from m2scale.search.stepper import capacity_for
from m2scale.tasks.task import Batch

_SEARCHED_TOKENS = 16384


class LiveTranslator:
    def __init__(self, network: Network, manifest: Manifest) -> None:
        self._network, self._manifest, self._longest = network, manifest, manifest.longest_row
        self.vocabulary = cache(manifest.vocabulary)
        self.language_model = cache(partial(LanguageModel.of, manifest))
        self._lexicon = cache(partial(Lexicon.of, manifest))
        self._newest: dict[tuple[str, str], tuple[Sentences, Sentences]] = {}

    def write(self, language: str, memory: Memory, limits: np.ndarray) -> list[list[int]]:
        speaker = self._network.speaker(language, self.vocabulary(language))
        # Weights that are not finite give no hypothesis.
        return [found[0].tokens if found else [] for found in speaker.write(memory, limits, Search(beam=1))]

    def translate(self, text: Sentences, source: str, target: str) -> Sentences:
        """No longer than the longest training sentence, since the result is trained on."""
        with self._network.evaluating():
            (memory,) = self._network.encode([source], [text])
            return Sentences.of(self.write(target, memory, np.minimum(length_limits(text), self._longest)))

    def sample(self, text: Sentences, source: str, target: str, seeds: np.ndarray, tokens: int) -> Sentences:
        """Drawn from the likeliest `tokens` at each step."""
        with self._network.evaluating():
            (memory,), limits = self._network.encode([source], [text]), np.minimum(length_limits(text), self._longest)
            stepper = self._network.speaker(target, self.vocabulary(target)).stepper(memory, capacity_for(limits))
            return Sentences.of([each.tokens for each in sample(stepper, limits, seeds.astype(np.uint64), tokens, 1.0)])

    def word_by_word(self, text: Sentences, source: str, target: str) -> Sentences:
        lines = map(self._lexicon(source, target).translate, map(self.vocabulary(source).decode, text.rows()))
        return Sentences.of([self.vocabulary(target).encode(line)[: self._longest] for line in lines])

    def ordinary_translations(self, text: Sentences, source: str, target: str) -> Sentences:
        """By the frozen model without its pack. Each direction's newest are kept."""
        if self._newest.get((source, target), (None,))[0] is not text:
            rows, found = text.rows(), dict[int, list[int]]()
            for part in batches_by_length(text.lengths.tolist(), _SEARCHED_TOKENS):
                written = self._without_pack.translate(Sentences.of([rows[row] for row in part]), source, target)
                found.update(zip(part, written.rows(), strict=True))
            self._newest[source, target] = text, Sentences.of([found[row] for row in range(len(rows))])
        return self._newest[source, target][1]

    @cached_property
    def _without_pack(self) -> "LiveTranslator":
        return LiveTranslator(self._network.without_pack, self._manifest)

    def source_gradient(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The source's embedding table, and the loss's gradient for each source token's vector. No module gets any."""
        network, task, source = self._network, batch.task, batch.source.followed_by(END)
        with network.evaluating(), torch.enable_grad():
            embedded = network.embed(task.source, source)
            embedded.states.requires_grad_()
            loss = network.teach(task.target, batch.target, network.encode_embedded(task.source, embedded)).total
            (gradient,) = torch.autograd.grad(loss, embedded.states)
        real = np.delete(np.arange(len(source.tokens)), source.lengths.cumsum() - 1)
        return network.module("embedding", task.source).weight.detach().float(), gradient[real].float()
