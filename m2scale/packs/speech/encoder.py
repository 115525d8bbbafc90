"""Speech. With a transcript's language, a CTC head finds the tokens, and that language's frozen encoder reads them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.data.sentences import Frames, Sentences
from m2scale.data.vocabulary import END, SPECIAL_TOKENS
from m2scale.kernels import kernels_for
from m2scale.kernels.layout import Layout, to_device
from m2scale.kernels.linear import Linear
from m2scale.model.decoder import TargetEmbeddings
from m2scale.model.layers import Sublayer
from m2scale.model.network import Network
from m2scale.model.packed import Memory, Packed
from m2scale.packs.common.feature_encoder import FeatureEncoder


@dataclass(frozen=True, eq=False)
class CtcOutput(Packed):
    """A memory of speech, with the CTC head's transcript."""

    transcript: Sentences
    embeddings: TargetEmbeddings  # of its language
    log_probs: Packed | None = None  # of each token, in each frame

    @classmethod
    def join(cls, parts: Sequence[Any]) -> "CtcOutput":
        whole = Packed.join(parts)
        return cls(whole.states, whole.layout, Sentences.join([part.transcript for part in parts]), parts[0].embeddings)

    def select(self, sentences: np.ndarray) -> "CtcOutput":
        chosen = super().select(sentences)
        return CtcOutput(chosen.states, chosen.layout, self.transcript.select(sentences), self.embeddings)


def windows(source: Packed, offsets: Sequence[int], stride: int = 1) -> Packed:
    """Every `stride`th row concatenated with its neighbours at `offsets`. A sentence's edge rows are repeated."""
    layout = source.layout
    strided = Layout.of(-(-layout.lengths // stride))
    owners = strided.row_ids()
    positions = np.clip(stride * strided.positions()[:, None] + offsets, 0, layout.lengths[owners, None] - 1)
    columns = [source.take(rows, strided.lengths).states for rows in (layout.starts[owners, None] + positions).T]
    return Packed(torch.cat(columns, 1), strided)


class _Convolution(Sublayer):
    def __init__(self, model_config: schema.Model) -> None:
        super().__init__(model_config, model_config.feed_forward)
        self.expand = Linear(3 * model_config.width, model_config.feed_forward)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        hidden = self.expand(windows(Packed(x, layout), (-1, 0, 1)).states)
        return self.finish(x, kernels_for(hidden).relu_dropout(hidden, self.dropout))


class SpeechEncoder(FeatureEncoder):
    """Its layers run on every second frame, and each has a convolution before it."""

    def __init__(self, model_config: schema.Model) -> None:
        pack, width = model_config.pack_settings, model_config.width
        super().__init__(model_config, 2 * width)
        self.language = pack.transcript
        project, *layers = self.layers
        self.layers = nn.ModuleList([project, Linear(8 * width, width)])  # the second is a strided convolution
        for layer in layers:
            self.layers.extend([_Convolution(model_config), layer])
        if tokens := pack.base_tokens.get(self.language or ""):
            self.recognise, self.correct = Linear(width, tokens), Linear(width, width)
            nn.init.zeros_(self.correct.weight)

    def forward(self, frames: Frames) -> Packed:
        projected = self._projected(frames)
        source = windows(Packed(projected.states.relu(), projected.layout), (-1, 0, 1, 2), stride=2)
        x = self._with_positions(Packed(self.layers[1](source.states), source.layout))
        for layer in self.layers[2:]:
            x = layer(x, source.layout)
        # With no CTC head to shorten it to tokens, it is subsampled once more.
        return Packed(x, source.layout) if hasattr(self, "recognise") else windows(Packed(x, source.layout), (0,), 2)

    def memory(self, frames: Frames, network: Network) -> Memory:
        if not self.language:
            return super().memory(frames, network)
        table = network.module("embedding", self.language)
        embed, logits = partial(table, language=self.language), partial(F.linear, weight=table.weight)
        recognised = self._embed_recognised(self(frames), TargetEmbeddings(embed, table.weight, logits))
        return replace(recognised, states=network.encode_embedded(self.language, recognised).states)

    def _embed_recognised(self, encoded: Packed, embeddings: TargetEmbeddings) -> CtcOutput:
        """The input of the text encoder: for each recognised token, its expected embedding plus a correction."""
        layout, log_probs = encoded.layout, self.recognise(encoded.states).float().log_softmax(1)
        path = log_probs.argmax(1).cpu().numpy()[: layout.tokens]
        is_new = (np.diff(path, prepend=0) != 0) | (layout.positions() == 0)
        frames = np.flatnonzero(is_new & (path >= SPECIAL_TOKENS))
        transcript = Sentences(path[frames], np.bincount(layout.row_ids()[frames], minlength=len(layout)))
        embedded, table = embeddings.embedded(transcript.followed_by(END)), embeddings.projection
        indices = frames, transcript.tokens, np.arange(len(frames)) + transcript.row_ids()
        emitting, tokens, rows = (to_device(each, table.device) for each in indices)
        expected = log_probs[emitting, SPECIAL_TOKENS:].softmax(1).to(table.dtype) @ table[SPECIAL_TOKENS:]
        changes = (expected - table[tokens]) * table.shape[1] ** 0.5 + self.correct(encoded.states)[emitting]
        states = embedded.states.index_add(0, rows, changes)
        return CtcOutput(states, embedded.layout, transcript, embeddings, Packed(log_probs, layout))
