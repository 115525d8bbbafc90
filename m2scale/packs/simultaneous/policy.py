"""When a simultaneous translation writes, and how far it lags."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from m2scale.errors import UserError

MAX_WAIT = 1000
_USUAL_DOUBT = 0.15


@dataclass(frozen=True)
class Wait:
    words: int | None  # none when adaptive
    doubt: float = _USUAL_DOUBT  # a word is written while the delay token's chance is under this, times the lag

    @classmethod
    def parse(cls, given: Any) -> "Wait":
        if found := re.fullmatch(r"adaptive(?::(0?\.[0-9]{1,9}))?", str(given)):
            return cls(None, float(found[1] or _USUAL_DOUBT))
        if not (re.fullmatch("[0-9]{1,4}", str(given)) and 1 <= int(given) <= MAX_WAIT):
            raise UserError(f"Wait for 1 to {MAX_WAIT} words, 'adaptive' or as in 'adaptive:0.3', not '{given!s:.40}'.")
        return cls(int(given))

    def may_write(self, read: int, written: int, delay: float = 0.0) -> bool:
        """Whether the next word may begin before the source is over. `delay` is the delay token's chance."""
        if self.words is not None:
            return read - written >= self.words
        return delay < self.doubt * (read - written)  # the further behind, the less one more word will help


def average_lagging(delays: Sequence[int], source_words: int, reference_words: int) -> float:
    """Ma et al. 2019, paced by the reference as in SimulEval. A word's delay is the words read when it was written."""
    last = next((n for n, delay in enumerate(delays) if delay >= source_words), len(delays) - 1)
    return sum(delay - n * source_words / reference_words for n, delay in enumerate(delays[: last + 1])) / (last + 1)
