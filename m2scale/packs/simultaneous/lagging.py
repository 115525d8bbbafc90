"""How far simultaneous translations lag, with a log of each line in the form that SimulEval reads."""

import json
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from m2scale.packs.simultaneous.policy import average_lagging
from m2scale.text.live import words_of


def lagging(states: Sequence[Any], sources: Sequence[str], references: Sequence[str]) -> dict[str, Any]:
    """The mean Average Lagging, and the log. Lines with no translation or no reference are left out of the mean."""
    lags, lines = [], []
    for index, (state, source, reference) in enumerate(zip(states, sources, references, strict=True)):
        words = [word.strip() for word in words_of(reference)]
        if state.delays and words:
            lags.append(average_lagging(state.delays, state.read, len(words)))
        entry = {
            "index": index,
            "prediction": " ".join(word.strip() for word in state.words),
            "delays": state.delays,
            "elapsed": [0] * len(state.delays),
            "prediction_length": len(state.delays),
            "reference": " ".join(words),
            "source": source,
            "source_length": state.read,
        }
        lines.append(f"{json.dumps(entry)}\n")
    return {"average_lagging": fmean(lags) if lags else 0.0, "files": {"instances.log": "".join(lines)}}
