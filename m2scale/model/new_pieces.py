"""Starts the embedding of a new vocabulary from that of an old one."""

import re
from collections.abc import Mapping
from itertools import accumulate, chain

import torch
import torch.nn.functional as F
from torch import Tensor

from m2scale.data.vocabulary import SPECIAL_TOKENS, START, Vocabulary
from m2scale.model.specs import TOKEN_TABLES


def with_new_pieces(weights: Mapping[str, Tensor], old: Vocabulary, new: Vocabulary, start: int) -> dict[str, Tensor]:
    """A module's weights, in which each new piece has the mean row of the old pieces that spell it.

    START gets the row of the old token `start`. A piece that no old ones spell, as in a new script, gets a random row.
    """
    banned = set(old.banned_ids)
    known = {piece: token for token, piece in enumerate(old.spellings) if token not in banned}
    bags = [[start if token == START else token] for token in range(SPECIAL_TOKENS)]
    bags += [_longest_matches(piece, known) for piece in new.spellings[SPECIAL_TOKENS:]]
    bags[new.unknown_id] = [old.unknown_id]
    tokens, offsets = torch.tensor(list(chain(*bags))), torch.tensor([0, *accumulate(map(len, bags[:-1]))])
    unspelt, random = [token for token, bag in enumerate(bags) if not bag], torch.Generator().manual_seed(0)

    def rows(table: Tensor) -> Tensor:
        means = F.embedding_bag(tokens, table, offsets, mode="mean")
        spread, centre = torch.std_mean(table, dim=0)
        means[unspelt] = centre + spread * torch.randn(len(unspelt), table.shape[1], generator=random)
        return means

    tables = {name: rows(weights[name]) for name in TOKEN_TABLES if name in weights}
    biases = {"output_bias": rows(weights["output_bias"][:, None])[:, 0]} if "output_bias" in weights else {}
    return {**weights, **tables, **biases}


def _longest_matches(piece: str, known: Mapping[str, int]) -> list[int]:
    """The old tokens of a piece, from left to right. There are none unless all of it can be spelt."""
    if piece not in known and re.fullmatch("<0x[0-9A-F]{2}>", piece):
        piece = bytes.fromhex(piece[3:5]).decode("ascii", errors="ignore")
    tokens = []
    while piece:
        end = next((end for end in range(len(piece), 0, -1) if piece[:end] in known), 0)
        if not end:
            return []
        tokens.append(known[piece[:end]])
        piece = piece[end:]
    return tokens
