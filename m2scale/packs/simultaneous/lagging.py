"""How far simultaneous translations lag, with a log of each line in the form that SimulEval reads."""

import json
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from m2scale.packs.simultaneous.policy import average_lagging
from m2scale.text.live import words_of


def lagging(states: Sequence[Any], sources: Sequence[str], references: Sequence[str]) -> dict[str, Any]:
    """A line with no translation, or no reference, has no lag."""
    lags, lines = [], []
    for index, (state, source, reference) in enumerate(zip(states, sources, references, strict=True)):
        wanted = [word.strip() for word in words_of(reference)]
        if state.delays and wanted:
            lags.append(average_lagging(state.delays, state.read, len(wanted)))
        entry = {
            "index": index,
            "prediction": " ".join(word.strip() for word in state.words),
            "delays": state.delays,
            "elapsed": [0] * len(state.delays),
            "prediction_length": len(state.delays),
            "reference": " ".join(wanted),
            "source": source,
            "source_length": state.read,
        }
        lines.append(f"{json.dumps(entry)}\n")
    return {"average_lagging": fmean(lags) if lags else 0.0, "files": {"instances.log": "".join(lines)}}
