"""Routes sentences through whichever modules are at hand."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from m2scale.data.sentences import Sentences
from m2scale.kernels.layout import Layout
from m2scale.model.packed import Memory, Packed
from m2scale.tasks import BRIDGE, ModuleKey
from m2scale.vocab import END, START


def by_language(languages: Iterable[str]) -> dict[str, list[int]]:
    """Where each language occurs."""
    places = defaultdict(list)
    for index, language in enumerate(languages):
        places[language].append(index)
    return places


class Network:
    """Not an nn.Module: no engine or checkpoint ever treats the modules as one, and a worker holds only some."""

    def __init__(self, modules: dict[ModuleKey, Any]) -> None:
        self.modules = modules

    def encode(self, languages: Sequence[str], texts: Sequence[Sentences]) -> list[Memory]:
        """A memory for each text. Each encoder runs once, and so does the bridge."""
        groups, encoded = by_language(languages), []
        for language, places in groups.items():
            source = Sentences.join([texts[place] for place in places]).followed_by(END)
            encoded.append(self.modules[ModuleKey("encoder", language)](self._embed(language, source)))
        memory = Packed.join(encoded)
        if BRIDGE in self.modules:
            memory = self.modules[BRIDGE](memory)
        order = [place for places in groups.values() for place in places]
        parts = memory.split([len(texts[place]) for place in order])
        return [parts[index] for index in np.argsort(order)]

    def decode(self, language: str, target: Sentences, memory: Memory) -> Packed:
        """The states that predict each of the target's tokens, and then its end."""
        return self.modules[ModuleKey("decoder", language)](self._embed(language, target.preceded_by(START)), memory)

    def projection(self, language: str) -> Tensor:
        """[vocabulary, width]"""
        own = self.modules[ModuleKey("decoder", language)].projection
        return self.modules[ModuleKey("embedding", language)].weight if own is None else own

    def _embed(self, language: str, text: Sentences) -> Packed:
        layout = Layout.of(text.lengths)
        return Packed(self.modules[ModuleKey("embedding", language)](text.tokens, layout.positions()), layout)
