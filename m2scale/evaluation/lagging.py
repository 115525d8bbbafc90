"""How far simultaneous translations lag, with a log of each line in the form that SimulEval reads."""

import json
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from m2scale.inference.interpreter import Speech
from m2scale.search.waiting import average_lagging
from m2scale.text.live import words_of

LOG = "instances.log"


def lagging(speeches: Sequence[Speech], sources: Sequence[str], references: Sequence[str]) -> dict[str, Any]:
    """A line with no translation, or no reference, has no lag."""
    lags, lines = [], []
    for index, (speech, source, reference) in enumerate(zip(speeches, sources, references, strict=True)):
        wanted = [word.strip() for word in words_of(reference)]
        if speech.delays and wanted:
            lags.append(average_lagging(speech.delays, speech.read, len(wanted)))
        entry = {
            "index": index,
            "prediction": " ".join(word.strip() for word in speech.words),
            "delays": speech.delays,
            "elapsed": [0] * len(speech.delays),
            "prediction_length": len(speech.delays),
            "reference": " ".join(wanted),
            "source": source,
            "source_length": speech.read,
        }
        lines.append(f"{json.dumps(entry)}\n")
    return {"average_lagging": fmean(lags) if lags else 0.0, LOG: "".join(lines)}
