"""python -m benchmarks.similarity EUROPARL OUT: how well data.clean.min_similarity finds misaligned pairs.

The first rows of train.jsonl.gz are prepared with a tenth of them swapped with a neighbour, and with no other filter.
The threshold is chosen on valid.jsonl.gz. OUT keeps the similarities, so a second run embeds only the validation rows.
"""

import argparse
import json
import random
import time
from pathlib import Path

import numpy as np

from data_tools.corpora.readers import read_rows
from data_tools.corpora.sources import Source
from data_tools.prepare.pipeline import Preparation
from data_tools.prepare.report import write_report
from data_tools.prepare.sentence_encoder import DEFAULT_ENCODER, SentenceEncoder
from m2scale import storage
from m2scale.config import Config

LANGUAGES = ("en", "fr")
THRESHOLDS = np.arange(30, 91, 2) / 100
MAX_MISSED, MAX_LOST = 0.1, 0.05  # the goals: of the swapped pairs, and of the others


def read_pairs(file: Path, count: int) -> list[list[str]]:
    return [list(row.texts) for row in read_rows(Source("jsonl", (str(file),), LANGUAGES, f":{count}"))]


def choose_threshold(encoder: SentenceEncoder, pairs: list[list[str]]) -> float:
    """The one that is furthest inside both goals."""
    english, french = (encoder.embed(side) for side in zip(*pairs, strict=True))
    cosines, errors = english @ french.T, {}
    aligned, neighbours = np.diag(cosines), np.concatenate([np.diag(cosines, 1), np.diag(cosines, -1)])
    for threshold in THRESHOLDS.tolist():
        caught, lost = np.mean(neighbours < threshold), np.mean(aligned < threshold)
        errors[threshold] = max((1 - caught) / MAX_MISSED, lost / MAX_LOST)
        print(f"validation, {threshold:.2f}: drops {caught:.1%} of neighbours and {lost:.1%} of pairs", flush=True)
    return min(errors, key=errors.__getitem__)


def swap_neighbours(pairs: list[list[str]]) -> set[int]:
    """Swap the French of a tenth of the rows with that of a neighbour. Returns their line numbers."""
    firsts = random.Random(1).sample(range(0, len(pairs) - 1, 2), len(pairs) // 20)
    for row in firsts:
        pairs[row][1], pairs[row + 1][1] = pairs[row + 1][1], pairs[row][1]
    return {row + offset for row in firsts for offset in (1, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("europarl", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--encoder", type=storage.model_name, default=DEFAULT_ENCODER)
    parser.add_argument("--pairs", type=int, default=20_000)
    parser.add_argument("--valid-pairs", type=int, default=500)
    given = parser.parse_args()
    out = storage.absolute(str(given.out))
    encoder = SentenceEncoder.pinned(given.encoder, f"{out}/data", "auto")
    threshold = choose_threshold(encoder, read_pairs(given.europarl / "valid.jsonl.gz", given.valid_pairs))
    if not given.pairs:
        return
    swapped = swap_neighbours(pairs := read_pairs(given.europarl / "train.jsonl.gz", given.pairs))
    records = (json.dumps(dict(zip(LANGUAGES, pair, strict=True))) + "\n" for pair in pairs)
    storage.write_bytes(f"{out}/pairs.jsonl", "".join(records).encode())
    clean = {"min_similarity": threshold, "encoder": given.encoder, "max_ratio": None, "duplicates": False}
    data = {"root": out, "train": [{"file": "pairs.jsonl"}], "clean": clean | {"max_tokens": 4096}}
    preparation = Preparation(Config.model_validate({"run_dir": out, "data": data, "vocab": {"size": 1000}}))
    started = time.process_time()
    report = write_report(preparation, preparation.run())
    entries = map(json.loads, storage.read_bytes(report["dropped_file"]).splitlines())
    dropped = {entry["line"] for entry in entries if entry["reason"] == "unrelated"}
    print(
        f"At {threshold:.2f} it drops {len(dropped & swapped) / len(swapped):.1%} of {len(swapped):,} swapped pairs, "
        f"and {len(dropped - swapped) / (len(pairs) - len(swapped)):.1%} of the other {len(pairs) - len(swapped):,}. "
        f"Preparing took {time.process_time() - started:.0f} CPU seconds."
    )


if __name__ == "__main__":
    main()
