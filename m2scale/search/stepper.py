"""The interface between a search and an incremental decoder."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

IMPOSSIBLE = -30000.0  # a logit that is never chosen, and that fp16 can hold


class Hypothesis(NamedTuple):
    tokens: list[int]
    score: float


NBest = list[Hypothesis]  # one sentence's, best first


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
