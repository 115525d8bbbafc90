"""How likely the model finds given translations."""

from collections.abc import Sequence

from m2scale.errors import UserError
from m2scale.inference.loaded import LoadedModel

MAX_SCORED_TOKENS = 4096


def score_pairs(
    model: LoadedModel, sources: Sequence[str], targets: Sequence[str], source: str, target: str
) -> list[float]:
    if len(sources) != len(targets):
        raise UserError(f"There are {len(sources)} sources but {len(targets)} targets to score.")
    sides = [list(map(model.vocabulary(code).encode, lines)) for code, lines in ((source, sources), (target, targets))]
    if any(len(row) >= MAX_SCORED_TOKENS for side in sides for row in side):
        raise UserError(f"A pair has over {MAX_SCORED_TOKENS} tokens, the limit for scoring. Split it into sentences.")
    return [float(row.mean()) for row in model.log_probs_with_end(sides[0], sides[1], source, target)]
