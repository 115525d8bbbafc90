"""When a simultaneous translation writes, and how far it lags."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from m2scale.errors import UserError

MAX_WAIT = 1000
_DEFAULT_THRESHOLD = 0.15


@dataclass(frozen=True)
class Policy:
    """The read/write policy: wait-k, or adaptive."""

    words: int | None  # k, or None when adaptive
    threshold: float = _DEFAULT_THRESHOLD  # adaptive: the highest delay probability to write at, per word of lag

    @classmethod
    def parse(cls, given: object) -> "Policy":
        text = str(given)
        if found := re.fullmatch(r"adaptive(?::(0?\.[0-9]{1,9}))?", text):
            return cls(None, float(found[1] or _DEFAULT_THRESHOLD))
        if not (re.fullmatch("[0-9]{1,4}", text) and 1 <= int(text) <= MAX_WAIT):
            raise UserError(f"Wait for 1 to {MAX_WAIT} words, 'adaptive' or as in 'adaptive:0.3', not '{text:.40}'.")
        return cls(int(text))

    def may_write(self, read: int, written: int, delay: float = 0.0) -> bool:
        """Whether the next word may begin before the source is over. `delay` is the delay token's probability."""
        if self.words is not None:
            return read - written >= self.words
        return delay < self.threshold * (read - written)  # the further behind, the less one more word will help


def average_lagging(delays: Sequence[int], source_words: int, reference_words: int) -> float:
    """Ma et al. 2019, paced by the reference as in SimulEval. A word's delay is the words read when it was written."""
    last = next((n for n, delay in enumerate(delays) if delay >= source_words), len(delays) - 1)
    return sum(delay - n * source_words / reference_words for n, delay in enumerate(delays[: last + 1])) / (last + 1)
