"""From a pack's settings to its reader's size and class."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from m2scale.config import schema
from m2scale.media.pictures import GRID

if TYPE_CHECKING:
    from torch import nn

PICTURE_ROWS, LATENT_WIDTH = 1 + GRID * GRID, 32
COMPARED_ROWS = 16  # an imagined picture is told from the others within such blocks


def gated_attention_size(width: int) -> int:
    return 6 * width * width + 7 * width


@dataclass(frozen=True)
class ReaderSpec:
    shape: schema.Model
    layer: int  # the parameters of an encoder layer

    def parameters(self) -> int:
        pack, width = self.shape.pack, self.shape.width
        assert pack is not None
        square, patches = (width + 1) * width, (pack.features + PICTURE_ROWS + 3) * width
        gaussians = (5 * width + 2) * 2 * LATENT_WIDTH
        return {
            "concatenation": 2 * pack.context * width,
            "two-pass": (pack.context + 2) * width,
            "cascaded": pack.context * width + self.layer + gated_attention_size(width),
            "cache": 3 * width,
            "picture-tokens": patches + self.layer + square,
            "double-attention": patches,
            "imagination": self.layer + square + (width + 1) * pack.features,
            "latent": patches + gaussians + (LATENT_WIDTH + 1) * pack.features + 2 * square + LATENT_WIDTH * width,
        }[pack.kind]

    def build(self) -> "nn.Module":
        from m2scale.model.readers import documents, pictures

        assert self.shape.pack is not None
        return {
            "concatenation": documents.Concatenation,
            "two-pass": documents.TwoPass,
            "cascaded": documents.Cascaded,
            "cache": documents.Cache,
            "picture-tokens": pictures.PictureTokens,
            "double-attention": pictures.DoubleAttention,
            "imagination": pictures.Imagination,
            "latent": pictures.Latent,
        }[self.shape.pack.kind](self.shape)
