"""Speech. With a transcript's language, a CTC head finds the tokens, and that language's frozen encoder reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, SPECIAL_TOKENS
from m2scale.kernels import kernels_for
from m2scale.kernels.layout import Layout, to_device
from m2scale.kernels.linear import Linear
from m2scale.model.decoders.decoder import Voice
from m2scale.model.layers import Sublayer
from m2scale.model.packed import Packed
from m2scale.model.sources.encoder import FeatureEncoder


@dataclass(frozen=True, eq=False)
class Heard(Packed):
    """A memory of speech, with what the recogniser made of it."""

    transcript: Sentences
    voice: Voice  # of its language
    log_probs: Packed | None = None  # of each token, in each frame

    @classmethod
    def join(cls, parts: Sequence[Any]) -> "Heard":
        whole = Packed.join(parts)
        return cls(whole.states, whole.layout, Sentences.join([part.transcript for part in parts]), parts[0].voice)


def windows(source: Packed, offsets: Sequence[int], stride: int = 1) -> Packed:
    """Every `stride`th row with its neighbours side by side. At a sentence's edge, its last row is repeated."""
    layout = source.layout
    wanted = Layout.of(-(-layout.lengths // stride))
    owners = wanted.owners()
    places = np.clip(stride * wanted.positions()[:, None] + offsets, 0, layout.lengths[owners, None] - 1)
    columns = [source.take(rows, wanted.lengths).states for rows in (layout.starts[owners, None] + places).T]
    return Packed(torch.cat(columns, 1), wanted)


class _Convolution(Sublayer):
    def __init__(self, shape: schema.Model) -> None:
        super().__init__(shape, shape.feed_forward)
        self.expand = Linear(3 * shape.width, shape.feed_forward)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        hidden = self.expand(windows(Packed(x, layout), (-1, 0, 1)).states)
        return self.finish(x, kernels_for(hidden).relu_dropout(hidden, self.dropout))


class SpeechEncoder(FeatureEncoder):
    """Its layers run on every second frame, and each has a convolution before it."""

    def __init__(self, shape: schema.Model, tokens: int) -> None:
        super().__init__(shape, 2 * shape.width)
        project, *rest = self.layers
        shorten = Linear(8 * shape.width, shape.width)
        self.layers = nn.ModuleList([project, shorten, *(each for own in rest for each in (_Convolution(shape), own))])
        if tokens:
            self.recognise, self.correct = Linear(shape.width, tokens), Linear(shape.width, shape.width)
            nn.init.zeros_(self.correct.weight)

    def forward(self, frames: Sentences) -> Packed:
        projected = self._projected(frames)
        source = windows(Packed(projected.states.relu(), projected.layout), (-1, 0, 1, 2), stride=2)
        x = self._placed(Packed(self.layers[1](source.states), source.layout))
        for layer in self.layers[2:]:
            x = layer(x, source.layout)
        # With no tokens to shorten it to, it is brought nearer to their rate.
        return Packed(x, source.layout) if hasattr(self, "recognise") else windows(Packed(x, source.layout), (0,), 2)

    def spelt(self, encoded: Packed, voice: Voice) -> Heard:
        """In the form of embedded text: a row for each token that was heard, which keeps the doubt about it."""
        layout, log_probs = encoded.layout, self.recognise(encoded.states).float().log_softmax(1)
        path = log_probs.argmax(1).cpu().numpy()[: layout.tokens]
        is_new = (np.diff(path, prepend=0) != 0) | (layout.positions() == 0)
        frames = np.flatnonzero(is_new & (path >= SPECIAL_TOKENS))
        transcript = Sentences(path[frames], np.bincount(layout.owners()[frames], minlength=len(layout)))
        embedded, table = voice.embedded(transcript.followed_by(END)), voice.projection
        frames_here, tokens, rows = (
            to_device(each, table.device)
            for each in (frames, transcript.tokens, np.arange(len(frames)) + transcript.owners())
        )
        expected = log_probs[frames_here, SPECIAL_TOKENS:].softmax(1).to(table.dtype) @ table[SPECIAL_TOKENS:]
        changes = (expected - table[tokens]) * table.shape[1] ** 0.5 + self.correct(encoded.states)[frames_here]
        states = embedded.states.index_add(0, rows, changes)
        return Heard(states, embedded.layout, transcript, voice, Packed(log_probs, layout))
