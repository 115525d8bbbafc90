"""The weights that a module has before its first step."""

import numpy as np
import torch
from torch import Tensor, nn

from m2scale.artifacts.run_config import starting_model
from m2scale.config import Config
from m2scale.data.order import derive_seed, hash64
from m2scale.data.prepared import Manifest
from m2scale.model.keys import ModuleKey
from m2scale.model.specs import TOKEN_TABLES, build_module


def initial_module(key: ModuleKey, config: Config, manifest: Manifest) -> nn.Module:
    """A new module. With train.start_alike, a piece has the same initial embedding in every language."""
    module = build_module(key, config.model, manifest.vocabulary_sizes, config.seed, config.train.start_alike)
    languages = [code for code in key.languages(config.model) if code in manifest.vocabularies]
    for name, table in module.named_parameters():
        if config.train.start_alike and name in TOKEN_TABLES and not config.model.pack:
            spellings = manifest.vocabulary(languages[0]).spellings
            table.data = _rows_by_spelling(spellings, table.shape[1], derive_seed(config.seed, name))
    return module


def borrowed_module(key: ModuleKey, config: Config) -> nn.Module:
    """A frozen module of the starting model, made around the one copy of its weights that is read."""
    base = starting_model(config)
    with torch.device("meta"):
        module = build_module(key, config.model, base.vocabulary_sizes(key))
    module.load_state_dict(base.weights(key), assign=True)
    return module.eval().requires_grad_(False)


def _rows_by_spelling(spellings: list[str], width: int, seed: int) -> Tensor:
    """Normally distributed embeddings, each seeded by its piece's text and not by its id."""
    seeds = np.array([derive_seed(seed, piece) for piece in spellings], np.uint64)
    uniform = ((hash64(seeds[:, None] + np.arange(width, dtype=np.uint64)) >> np.uint64(32)) + 0.5) / 2**32
    return (torch.special.ndtri(torch.from_numpy(uniform)) * width**-0.5).float()
