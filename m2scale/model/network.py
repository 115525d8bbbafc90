"""Routes sentences through whichever modules are at hand."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, Vocabulary
from m2scale.kernels.layout import Layout
from m2scale.model.decoders.decoder import Decoder, Speaker, Taught, Voice
from m2scale.model.keys import BRIDGE, ModuleKey, is_only_read, key_of, reader_of
from m2scale.model.packed import Memory, Packed
from m2scale.model.readers.reader import Around
from m2scale.model.representor import Representor


def by_language(languages: Iterable[str]) -> dict[str, list[int]]:
    """Where each language occurs."""
    places = defaultdict(list)
    for index, language in enumerate(languages):
        places[language].append(index)
    return places


class Lesson(NamedTuple):
    """What one language's decoder is taught in a pass."""

    target: Sentences
    memories: list[Memory]  # of its sentences, in their order
    weights: np.ndarray  # [sentences]
    seeds: np.ndarray | None = None  # [sentences], for a decoder's pack


class Network:
    """Not an nn.Module: no engine or checkpoint ever treats the modules as one, and a worker holds only some."""

    def __init__(self, shape: schema.Model, modules: dict[ModuleKey, Any]) -> None:
        self.shape, self.modules = shape, modules

    @property
    def device(self) -> torch.device:
        return next(next(iter(self.modules.values())).parameters()).device

    @property
    def without_pack(self) -> "Network":
        return Network(self.shape.model_copy(update={"pack": None}), self.modules)

    def module(self, kind: str, language: str) -> Any:
        module = self._changed(key_of(kind, language, self.shape))
        if isinstance(module, Representor):
            return module.encode if kind == "encoder" else module.writing(language)
        return module

    def encode(self, languages: Sequence[str], texts: Sequence[Sentences]) -> list[Memory]:
        """A memory for each text. Each language runs through its encoder once, and all through the bridge together."""
        if heard := {n for n, code in enumerate(languages) if is_only_read(code, self.shape)}:
            rest = [n for n in range(len(texts)) if n not in heard]
            written = iter(self.encode([languages[n] for n in rest], [texts[n] for n in rest]))
            return [self._sensed(text) if n in heard else next(written) for n, text in enumerate(texts)]
        groups = by_language(languages)
        joined = {code: Sentences.join([texts[place] for place in places]) for code, places in groups.items()}
        encoded = self._run_encoders({code: text.followed_by(END) for code, text in joined.items()})
        memories: dict[int, Memory] = {}
        for learns in (True, False):  # apart, so that a frozen encoder's rows cost a frozen bridge no backward pass
            if together := [language for language in groups if encoded[language].states.requires_grad == learns]:
                memory = self._bridged(Packed.join([encoded[language] for language in together]))
                order = [place for language in together for place in groups[language]]
                memories.update(zip(order, memory.split([len(texts[place]) for place in order]), strict=True))
        return [self._adapted(language, memories[place]) for place, language in enumerate(languages)]

    def informed(self, memory: Memory, around: Around) -> Memory:
        """With what surrounds its sentences, if the pack reads that."""
        return self.modules[key](Packed.join([memory]), around) if (key := reader_of(self.shape)) else memory

    def embed(self, language: str, text: Sentences) -> Packed:
        layout = Layout.of(text.lengths)
        return Packed(self.module("embedding", language)(text.tokens, layout.positions(), language), layout)

    def encode_embedded(self, language: str, source: Packed) -> Memory:
        return self._adapted(language, self._bridged(self.module("encoder", language)(source)))

    def teach(
        self,
        language: str,
        target: Sentences,
        memory: Memory,
        weights: float | np.ndarray = 1.0,
        smoothing: float = 0.0,
    ) -> Taught:
        """The decoder's loss on `target`, with one weight, or one for each sentence."""
        decoder: Decoder = self.module("decoder", language)
        return decoder.teach(target, memory, self.voice(language), np.broadcast_to(weights, len(target)), smoothing)

    def teach_all(self, lessons: Mapping[str, Lesson], smoothing: float) -> dict[str, Taught]:
        results = {}
        for code, (target, memories, weights, seeds) in lessons.items():
            given = target, type(memories[0]).join(memories), self.voice(code), weights, smoothing
            decoder: Decoder = self.module("decoder", code)
            results[code] = decoder.teach(*given) if seeds is None else decoder.practise(*given, seeds)
        return results

    def voice(self, language: str) -> Voice:
        embedding, own = self.module("embedding", language), self.module("decoder", language).projection
        projection = embedding.weight if own is None else own
        return Voice(partial(embedding, language=language), projection, partial(F.linear, weight=projection))

    def speaker(self, language: str, vocabulary: Vocabulary, in_int8: bool = False) -> Speaker:
        return Speaker(self.module("decoder", language), self.voice(language).for_search(vocabulary, in_int8))

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """No dropout and no gradients, for a while."""
        training = [module for module in self.modules.values() if module.training]
        for module in training:
            module.eval()
        with torch.no_grad():
            yield
        for module in training:
            module.train()

    def _changed(self, key: ModuleKey) -> Any:
        """By the pack, where that is a module of its own."""
        change = self.shape.pack and self.modules.get(key._replace(pack=self.shape.pack.name))
        return change.over(self.modules[key]) if change else self.modules[key]

    def _sensed(self, frames: Sentences) -> Memory:
        assert self.shape.pack is not None
        encoder, spoken = self.modules[key_of("encoder", self.shape.pack.name, self.shape)], self.shape.pack.transcript
        if not spoken:
            return self._bridged(encoder(frames))
        embedding = self.module("embedding", spoken)
        voice = Voice(partial(embedding, language=spoken), embedding.weight, partial(F.linear, weight=embedding.weight))
        heard = encoder.spelt(encoder(frames), voice)
        return replace(heard, states=self.encode_embedded(spoken, heard).states)

    def _run_encoders(self, sources: Mapping[str, Sentences]) -> dict[str, Packed]:
        return {code: self.module("encoder", code)(self.embed(code, text)) for code, text in sources.items()}

    def _bridged(self, encoded: Packed) -> Memory:
        return self._changed(BRIDGE)(encoded) if BRIDGE in self.modules else encoded

    def _adapted(self, language: str, memory: Memory) -> Memory:
        if language not in self.shape.adapters:
            return memory
        return Packed(self.modules[key_of("encoder", language, self.shape)].adapter(memory.states), memory.layout)
