"""From tokens to the first states."""

import numpy as np
import torch
from torch import nn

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
    """

    def __init__(self, shape: schema.Model, tokens: int, languages: list[str]) -> None:
        super().__init__()
        self.rate, self.languages = shape.dropout, languages
        self.weight = token_table(tokens, shape.width)
        self.tags = token_table(len(languages), shape.width) if len(languages) > 1 else None

    def forward(self, tokens: np.ndarray, positions: np.ndarray, language: str) -> torch.Tensor:
        """[tokens] twice → [rows, width], with filler rows at the end."""
        width, device = self.weight.shape[1], self.weight.device
        inputs = np.zeros((2, filled(len(tokens))), np.int64)
        inputs[:, : len(tokens)] = tokens, positions
        token_ids, places = to_device(inputs, device)
        waves = sinusoids(torch.arange(positions.max() + 1, device=device), width).to(self.weight.dtype)
        x = waves.index_select(0, places).add_(lookup(self.weight, token_ids), alpha=width**0.5)
        if self.tags is not None:
            marks = (token_ids == START) | (token_ids == END)
            x = x.add(marks[:, None] * self.tags[self.languages.index(language)], alpha=width**0.5)
        return kernels_for(x).dropout(x, self.rate if self.training else 0.0)
