"""The interface between a search and an incremental decoder."""

from math import isnan
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from m2scale.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

IMPOSSIBLE = -30000.0  # a logit that is never chosen, and that fp16 can hold


class Hypothesis(NamedTuple):
    tokens: list[int]
    score: float


NBest = list[Hypothesis]  # one sentence's, best first


def require_hypotheses(found: list[NBest]) -> list[NBest]:
    """Logits that are not finite give no hypothesis, or one that scores NaN. Only training can go on from that."""
    if any(not n_best or isnan(n_best[0].score) for n_best in found):
        raise UserError(
            "The model gave scores that are not finite. If it runs in fp16, which overflows easily, use bf16 or fp32. "
            "Otherwise its weights are damaged."
        )
    return found


class Stepper(Protocol):
    """Runs a decoder one token at a time. All decoding state lives here, none on the modules."""

    def step(self, sentences: np.ndarray, parents: "np.ndarray | Tensor", tokens: "np.ndarray | Tensor") -> "Tensor":
        """The next token's logits, [hypotheses, vocabulary].

        Hypothesis i is the last step's hypothesis parents[i] followed by tokens[i]. They are grouped by sentence,
        with the same number for each of `sentences`. A sentence that has left does not come back.
        """
        ...


def capacity_for(limits: np.ndarray, hypotheses: int = 1) -> int:
    """The most tokens that a search feeds to its Stepper, with this many hypotheses for each sentence."""
    return int((limits + 1).sum()) * hypotheses
