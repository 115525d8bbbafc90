"""Runs sentences through the modules that a process holds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, Vocabulary
from m2scale.errors import UserError
from m2scale.kernels.layout import Layout
from m2scale.model.decoder import DecoderBatch, DecoderLoss, Generator, TargetEmbeddings
from m2scale.model.keys import BRIDGE, ModuleKey, changed_stack, key_of
from m2scale.model.low_rank import LowRankChange
from m2scale.model.packed import Memory, Packed
from m2scale.model.representor import Representor


def by_language(languages: Iterable[str]) -> dict[str, list[int]]:
    """The indices at which each language occurs."""
    indices = defaultdict(list)
    for index, language in enumerate(languages):
        indices[language].append(index)
    return indices


class LanguageBatch(NamedTuple):
    """All the sentences of a training pass that have one target language."""

    target: Sentences
    memories: list[Memory]  # of its sentences, in their order
    weights: np.ndarray  # [sentences]
    seeds: np.ndarray  # [sentences]; empty unless a transform has drawn them


class Network:
    """A set of modules. It is no nn.Module, because each is optimised and saved apart, and a worker has only some."""

    def __init__(self, model_config: schema.Model, modules: dict[ModuleKey, Any]) -> None:
        self.model_config, self.modules = model_config, modules

    @property
    def device(self) -> torch.device:
        return next(next(iter(self.modules.values())).parameters()).device

    @property
    def without_pack(self) -> "Network":
        return Network(self.model_config.model_copy(update={"pack": None}), self.modules)

    def module(self, kind: str, language: str) -> Any:
        """A language's embedding, encoder or decoder, with any overlay of the pack applied."""
        module = self._overlaid(key_of(kind, language, self.model_config))
        if isinstance(module, Representor):
            return module.encode if kind == "encoder" else module.as_decoder(language)
        return module

    def encode(self, languages: Sequence[str], texts: Sequence[Sentences]) -> list[Memory]:
        """A memory for each text. Each language runs through its encoder once, and all through the bridge together."""
        groups = by_language(languages)
        joined = {code: Sentences.join([texts[index] for index in indices]) for code, indices in groups.items()}
        encoded = self._run_encoders({code: self._with_special_tokens(code, text) for code, text in joined.items()})
        memories: dict[int, Memory] = {}
        for learns in (True, False):  # apart, so that a frozen encoder's rows cost a frozen bridge no backward pass
            if together := [language for language in groups if encoded[language].states.requires_grad == learns]:
                memory = self._run_bridge(Packed.join([encoded[language] for language in together]))
                order = [index for language in together for index in groups[language]]
                memories.update(zip(order, memory.split([len(texts[index]) for index in order]), strict=True))
        with_source = partial(self.model_config.pack_kind.with_source, self.model_config.pack)
        return [with_source(self._adapted(code, memories[n]), code, texts[n]) for n, code in enumerate(languages)]

    def embed(self, language: str, text: Sentences) -> Packed:
        layout = Layout.of(text.lengths)
        return Packed(self.module("embedding", language)(text.tokens, layout.positions(), language), layout)

    def encode_embedded(self, language: str, source: Packed) -> Memory:
        return self._adapted(language, self.bridge(self.module("encoder", language)(source)))

    def loss(self, language: str, target: Sentences, memory: Memory, weights: float | np.ndarray = 1.0) -> DecoderLoss:
        """The decoder's unsmoothed loss on `target`, with one weight, or one for each sentence."""
        batch = DecoderBatch(target, memory, self.target_embeddings(language), np.broadcast_to(weights, len(target)))
        return self.module("decoder", language).loss(batch)

    def training_losses(self, batches: Mapping[str, LanguageBatch], smoothing: float) -> dict[str, DecoderLoss]:
        results = {}
        for code, (target, memories, weights, seeds) in batches.items():
            batch = DecoderBatch(target, memories[0].join(memories), self.target_embeddings(code), weights, smoothing)
            results[code] = self.module("decoder", code).training_loss(batch, seeds)
        return results

    def target_embeddings(self, language: str) -> TargetEmbeddings:
        embedding, untied = self.module("embedding", language), self.module("decoder", language).projection
        is_tied = untied is None or (language in self.model_config.added and language != self.model_config.pack_target)
        projection = embedding.weight if is_tied else untied
        if not self.model_config.imported:
            return TargetEmbeddings(
                partial(embedding, language=language), projection, partial(F.linear, weight=projection)
            )
        if not (tokens := embedding.imported.languages[language]).is_target:
            raise UserError(f"The model translates only from {language}, and not into it.")
        embed, bias = partial(embedding, language=language, is_target=True), embedding.output_bias
        logits = partial(F.linear, weight=projection, bias=bias)
        return TargetEmbeddings(embed, projection, logits, bias, tuple(tokens.before_target[:-1]))

    def generator(self, language: str, vocabulary: Vocabulary) -> Generator:
        embeddings = self.target_embeddings(language).for_search(vocabulary)
        return Generator(self.module("decoder", language), embeddings)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Turns off dropout and gradients within the block."""
        training = [module for module in self.modules.values() if module.training]
        for module in training:
            module.eval()
        with torch.no_grad():
            yield
        for module in training:
            module.train()

    def _with_special_tokens(self, language: str, source: Sentences) -> Sentences:
        if not self.model_config.imported:
            return source.followed_by(END)
        if not (tokens := self.model_config.imported.languages[language]).is_source:
            raise UserError(f"The model translates only into {language}, and not from it.")
        return Sentences.of([[*tokens.before_source, *row, *tokens.after_source] for row in source.rows()])

    def _overlaid(self, key: ModuleKey) -> Any:
        """The module with the pack's overlay applied. For inference that is done as it loads, and not here."""
        pack = self.model_config.pack
        overlay = self.modules.get(key._replace(pack=pack.name)) if pack and not key.pack else None
        if isinstance(module := self.modules[key], LowRankChange) and (stack := changed_stack(key, self.model_config)):
            module = module.beside(self.modules[stack])
        return overlay.applied_to(module) if overlay else module

    def _run_encoders(self, sources: Mapping[str, Sentences]) -> dict[str, Packed]:
        return {code: self.module("encoder", code)(self.embed(code, text)) for code, text in sources.items()}

    def _run_bridge(self, encoded: Packed) -> Memory:
        return self.bridge(encoded)

    def bridge(self, encoded: Packed) -> Memory:
        return self._overlaid(BRIDGE)(encoded) if BRIDGE in self.modules else encoded

    def _adapted(self, language: str, memory: Memory) -> Memory:
        if language not in self.model_config.adapters:
            return memory
        adapter = self.modules[key_of("encoder", language, self.model_config)].adapter
        return Packed(adapter(memory.states), memory.layout)
