"""How likely the model finds given translations."""

from collections.abc import Sequence

import numpy as np
import torch

from m2scale.data.sentences import Sentences
from m2scale.errors import UserError
from m2scale.inference.loaded import LoadedModel

MAX_SCORED_TOKENS = 4096
_BATCH_TOKENS = 8192


@torch.inference_mode()
def score_pairs(
    model: LoadedModel, sources: Sequence[str], targets: Sequence[str], source: str, target: str
) -> list[float]:
    if len(sources) != len(targets):
        raise UserError(f"There are {len(sources)} sources but {len(targets)} targets to score.")
    sides = [list(map(model.vocabulary(code).encode, lines)) for code, lines in ((source, sources), (target, targets))]
    sizes = np.array([max(len(a), len(b)) + 1 for a, b in zip(*sides, strict=True)], np.int64)
    if (sizes > MAX_SCORED_TOKENS).any():
        raise UserError(f"A pair has over {MAX_SCORED_TOKENS} tokens, the limit for scoring. Split it into sentences.")
    network, order, scores = model.network(source, target), np.argsort(sizes), np.zeros(len(sizes))
    if not len(order):
        return []
    for rows in np.split(order, np.flatnonzero(np.diff(sizes[order].cumsum() // _BATCH_TOKENS)) + 1):
        given, wanted = (Sentences.of([side[row] for row in rows]) for side in sides)
        taught = network.teach(target, wanted, network.encode([source], [given])[0])
        scores[rows] = -taught.losses.cpu().numpy() / (wanted.lengths + 1)
    return scores.tolist()
