"""Token embeddings with sinusoidal positions."""

from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.data.vocabulary import END, START
from m2scale.kernels import kernels_for
from m2scale.kernels.layout import filled, to_device
from m2scale.kernels.vocabulary import lookup
from m2scale.model.layers import sinusoids


def token_table(tokens: int, width: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(tokens, width) * width**-0.5)


class Embedding(nn.Module):
    """A language's input embedding, which its encoder and its decoder share.

    Where languages share one, each has its own start and end tokens: those are its language tokens.
    A representor's language vector is added to every token.
    """

    def __init__(self, model_config: schema.Model, tokens: int, languages: list[str]) -> None:
        super().__init__()
        self.rate, self.languages, self.tags_every_token = model_config.dropout, languages, model_config.representor
        self.weight = token_table(tokens, model_config.width)
        self.tags = token_table(len(languages), model_config.width) if len(languages) > 1 else None

    def forward(self, tokens: np.ndarray | Tensor, positions: np.ndarray, language: str) -> Tensor:
        """Embeds tokens at their positions. Returns [rows, width], with filler rows at the end."""
        filler = 0, filled(len(tokens)) - len(tokens)
        padded = np.pad(tokens, filler) if isinstance(tokens, np.ndarray) else F.pad(tokens, filler)
        ids = to_device(padded, self.weight.device)
        x = add_positions(lookup(self.weight, ids), np.pad(positions, filler))
        if self.tags is not None:
            is_tagged = (ids == START) | (ids == END) | self.tags_every_token
            x = x.add(is_tagged[:, None] * self.tags[self.languages.index(language)], alpha=x.shape[1] ** 0.5)
        return kernels_for(x).dropout(x, self.rate if self.training else 0.0)


def add_positions(vectors: Tensor, positions: np.ndarray) -> Tensor:
    """The tokens' vectors, scaled, with their positions added."""
    width = vectors.shape[1]
    table = _position_table(1 << int(positions.max()).bit_length(), width, vectors.device, vectors.dtype)
    return table.index_select(0, to_device(positions, vectors.device)).add_(vectors, alpha=width**0.5)


@lru_cache(maxsize=64)
def _position_table(count: int, width: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    return sinusoids(torch.arange(count, device=device), width).to(dtype)
