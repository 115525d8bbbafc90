"""Token embeddings with their positions."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.config.imported import Imported
from m2scale.data.vocabulary import END, START
from m2scale.errors import UserError
from m2scale.kernels import kernels_for
from m2scale.kernels.layout import filled, to_device
from m2scale.kernels.vocabulary import lookup
from m2scale.model.layers import sinusoids

_FAIRSEQ_FIRST_POSITION = 2


def token_table(tokens: int, width: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(tokens, width) * width**-0.5)


class DecoderInputs(NamedTuple):
    """A decoder's input for token t at position p is norm(scale × tokens[t] + positions[p])."""

    tokens: Tensor
    scale: float
    positions: Tensor
    norm: nn.Module | None
    start: int  # the token that START stands for


class StackInput(nn.Module):
    """How an imported model's encoder or decoder turns token vectors into its first states."""

    def __init__(self, imported: Imported, width: int) -> None:
        super().__init__()
        self.width, self.is_fairseq = width, imported.positions == "fairseq"
        self.scale = width**0.5 if imported.scale_embedding else 1.0
        self.positions = token_table(imported.max_positions, width) if imported.positions == "learned" else None
        self.norm = nn.LayerNorm(width) if imported.embedding_norm else None

    def forward(self, vectors: Tensor, positions: np.ndarray) -> Tensor:
        table: Tensor | None = self.positions
        if table is None:
            make = _fairseq_table if self.is_fairseq else _position_table
            table = make(1 << int(positions.max()).bit_length(), self.width, vectors.device, vectors.dtype)
        # A hypothesis that runs past a learned table keeps its last position, and so does not fail the whole batch.
        x = lookup(table, to_device(np.minimum(positions, len(table) - 1), vectors.device))
        x = x.add(vectors, alpha=self.scale)
        return x if self.norm is None else self.norm(x)

    def position_table(self, count: int) -> Tensor:
        """The vectors of the first `count` positions, or of all that were learned."""
        if self.positions is not None:
            return self.positions[:count]
        make = _fairseq_table if self.is_fairseq else _position_table
        return make(count, self.width, torch.device("cpu"), torch.float32)


class Embedding(nn.Module):
    """A language's input embedding, which its encoder and its decoder share.

    Where languages share one, each has its own start and end tokens: those are its language tokens.
    A representor's language vector is added to every token. An imported model's language tokens are in its vocabulary.
    """

    def __init__(self, model_config: schema.Model, tokens: int, languages: list[str]) -> None:
        super().__init__()
        self.rate, self.languages, self.tags_every_token = model_config.dropout, languages, model_config.representor
        self.weight = token_table(tokens, model_config.width)
        self.imported = imported = model_config.imported
        self.tags = token_table(len(languages), model_config.width) if len(languages) > 1 and not imported else None
        self.output_bias = nn.Parameter(torch.zeros(tokens)) if imported and imported.output_bias else None
        if imported:
            self.source_input, self.target_input = (StackInput(imported, model_config.width) for _ in range(2))

    def forward(
        self, tokens: np.ndarray | Tensor, positions: np.ndarray, language: str, is_target: bool = False
    ) -> Tensor:
        """Embeds tokens at their positions. Returns [rows, width], with filler rows at the end."""
        filler = 0, filled(len(tokens)) - len(tokens)
        padded = np.pad(tokens, filler) if isinstance(tokens, np.ndarray) else F.pad(tokens, filler)
        ids = to_device(padded, self.weight.device)
        if not self.imported:
            x = add_positions(lookup(self.weight, ids), np.pad(positions, filler))
        elif is_target:  # START stands for the last token of the decoder's prefix
            ids = ids.masked_fill(ids == START, self.imported.languages[language].before_target[-1])
            x = self.target_input(lookup(self.weight, ids), np.pad(positions, filler))
        elif self.imported.positions == "learned" and positions.max() >= self.imported.max_positions:
            raise UserError(f"The model reads at most {self.imported.max_positions} tokens. Split the longer lines.")
        else:
            x = self.source_input(lookup(self.weight, ids), np.pad(positions, filler))
        if self.tags is not None:
            is_tagged = (ids == START) | (ids == END) | self.tags_every_token
            x = x.add(is_tagged[:, None] * self.tags[self.languages.index(language)], alpha=x.shape[1] ** 0.5)
        return kernels_for(x).dropout(x, self.rate) if self.training else x

    def decoder_inputs(self, language: str, count: int) -> DecoderInputs:
        """What `forward` gives a target's first `count` positions, as tables on the CPU."""
        if self.imported:
            own, start = self.target_input, self.imported.languages[language].before_target[-1]
            table = own.position_table(1 << count.bit_length())
            positions = table[torch.arange(count).clamp(max=len(table) - 1)]
            return DecoderInputs(self.weight, own.scale, positions, own.norm, start)
        width = self.weight.shape[1]
        positions = _position_table(1 << count.bit_length(), width, self.weight.device, self.weight.dtype)[:count]
        if self.tags is not None:
            positions, tag = positions.clone(), self.tags[self.languages.index(language)]
            positions[: count if self.tags_every_token else 1].add_(tag, alpha=width**0.5)
        return DecoderInputs(self.weight, width**0.5, positions, None, START)


def add_positions(vectors: Tensor, positions: np.ndarray) -> Tensor:
    """The tokens' vectors, scaled, with their positions added."""
    width = vectors.shape[1]
    table = position_table(int(positions.max()), width, vectors.device, vectors.dtype)
    return table.index_select(0, to_device(positions, vectors.device)).add_(vectors, alpha=width**0.5)


def position_table(last: int, width: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """The sinusoids of the positions up to `last`, and perhaps some more."""
    return _position_table(1 << last.bit_length(), width, device, dtype)


@lru_cache(maxsize=64)
def _position_table(count: int, width: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    return sinusoids(torch.arange(count, device=device), width).to(dtype)


@lru_cache(maxsize=64)
def _fairseq_table(count: int, width: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    rates = (torch.arange(width // 2, device=device) * -(math.log(10000) / (width // 2 - 1))).exp()
    angles = torch.arange(_FAIRSEQ_FIRST_POSITION, _FAIRSEQ_FIRST_POSITION + count, device=device)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=1).to(dtype)
