"""From a pack's settings to its encoder's size and class."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from m2scale.config import schema

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class SourceSpec:
    shape: schema.Model
    layer: int  # the parameters of an encoder layer

    @property
    def _tokens(self) -> int:
        assert self.shape.pack is not None
        return self.shape.pack.base_tokens.get(self.shape.pack.transcript or "", 0)

    def parameters(self) -> int:
        pack, width = self.shape.pack, self.shape.width
        assert pack is not None
        projection, shared = (pack.features + 1) * width, pack.layers * self.layer + 2 * width
        if pack.kind != "speech":
            return projection + shared
        convolutions = pack.layers * ((4 * width + 1) * self.shape.feed_forward + 3 * width)
        heads = (width + 1) * (self._tokens + width) if self._tokens else 0
        return 2 * projection + (8 * width + 1) * width + shared + convolutions + heads

    def build(self) -> "nn.Module":
        from m2scale.model.sources.encoder import FeatureEncoder
        from m2scale.model.sources.speech import SpeechEncoder

        assert self.shape.pack is not None
        return (
            SpeechEncoder(self.shape, self._tokens) if self.shape.pack.kind == "speech" else FeatureEncoder(self.shape)
        )
