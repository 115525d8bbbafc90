"""Seconds from the command's start to one validation BLEU, beside eole, on Multi30k and on Europarl.

Both get one core, the same layer sizes and pieces, and greedy search on the whole validation set.
"""

import json
import math
import shutil
import sys
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from benchmarks.commands import timed_training
from benchmarks.harness import ROOT, Bench
from benchmarks.peers.configs import write_pieces
from benchmarks.peers.eole_learning import Point, Try, eole_curve
from m2scale import storage
from m2scale.config import load_config
from m2scale.config.presets import with_defaults

_RECIPE = ROOT / "recipes/short/europarl.yaml"  # the one recipe for a single direction
_SAVED_CURVES = ROOT / "benchmarks/.curves"


@dataclass(frozen=True)
class Race:
    corpus: str
    bleu: float
    settings: dict[str, Any]  # ours, where they differ from the recipe
    tries: tuple[Try, ...]
    validations: tuple[float, ...]  # eole's, as shares of its steps
    patience: float  # a try is ended after this many times our seconds, or once another has done better
    best_goes_on: bool = False  # whether the other tries are ended at their first validation


MULTI30K = Race(
    "multi30k",
    25,
    {
        "data": {
            "train": [{"files": {"en": "train.en.gz", "de": "train.de.gz"}}],
            "valid": [{"files": {"en": "val.en.gz", "de": "val.de.gz"}}],
        },
        "vocab": {"size": 2000},
        "tasks": {"directions": ["en:de"]},
        "train": {"steps": 320, "batches_per_step": 3, "warmup_steps": 30},
    },
    (
        Try("sinusoidal, ReLU", 0.003, 200, 1000, 1500, annealed=False),
        Try("rotary, gated", 0.003, 200, 1000, 1500, annealed=False),
        Try("rotary, gated", 0.004, 100, 700, 1500),
    ),
    validations=(0.5, 0.6, 0.7, 0.8, 0.9, 1.0),
    patience=2,
)
EUROPARL = Race(
    "europarl",
    15,
    {"train": {"steps": 1800}},
    (
        Try("sinusoidal, ReLU", 0.003, 200, 3400, 1000, 2),
        Try("rotary, gated", 0.002, 200, 3100, 1000, 2),
        Try("rotary, gated", 0.004, 200, 3100, 1000, 2),
    ),
    validations=(0.2, 0.5, 0.7, 0.85, 1.0),
    patience=2.2,
    best_goes_on=True,
)


class Result(NamedTuple):
    """When a contestant reached the BLEU; or else when it was ended, and with what BLEU."""

    reached: bool
    seconds: float
    bleu: float


def multi30k(bench: Bench) -> dict[str, Any]:
    return dict(zip(("learning", "sooner_than_eole"), _run(bench, MULTI30K), strict=True))


def europarl(bench: Bench) -> dict[str, Any]:
    return dict(zip(("learning_europarl", "sooner_than_eole_europarl"), _run(bench, EUROPARL), strict=True))


def _run(bench: Bench, race: Race) -> tuple[dict[str, Any], float]:
    """Each contestant's result, and eole's seconds over ours. If no try gets there, that is a lower bound."""
    folder, config_file = _SAVED_CURVES / f"{race.corpus}-{bench.clock}", our_config(bench, race)
    with closing(resumed(folder / "m2scale.json", partial(our_curve, bench, config_file))) as curve:
        results = {"m2scale": (ours := result_of(curve, race.bleu, math.inf))}
    if not ours.reached:
        raise ChildProcessError(f"m2scale ended at {ours.bleu:.1f} BLEU, under {race.bleu}. Its curve is in {folder}.")
    pieces_written = cache(partial(write_pieces, bench, config := load_config(config_file)))

    def start_eole(attempt: Try) -> Generator[Point, None, None]:
        pieces_written()
        return eole_curve(bench, config, attempt, race.validations)

    with ExitStack() as running:
        curves = {
            str(attempt): running.enter_context(
                closing(resumed(folder / f"{attempt}.json", partial(start_eole, attempt)))
            )
            for attempt in race.tries
        }
        results |= best_of(curves, race, race.patience * ours.seconds)
    shutil.rmtree(folder)
    eole = list(results.values())[1:]
    seconds = min((each.seconds for each in eole if each.reached), default=max(eole, key=lambda x: x.bleu).seconds)
    figures = {
        name: {"reached": x.reached, "seconds": round(x.seconds), "bleu": round(x.bleu, 1)}
        for name, x in results.items()
    }
    return figures, round(seconds / ours.seconds, 2)


def best_of(curves: dict[str, Generator[Point, None, None]], race: Race, limit: float) -> dict[str, Result]:
    """Each try's result. The one that leads at the first validation goes first, and sets the time to beat."""
    first = {name: next(curve) for name, curve in curves.items()}
    leader, results = max(first, key=lambda name: first[name].bleu), {}
    for name in sorted(curves, key=lambda name: name != leader):
        rest = curves[name] if name == leader or not race.best_goes_on else ()
        results[name] = result_of(chain([first[name]], rest), race.bleu, limit)
        curves[name].close()
        limit = min(limit, results[name].seconds) if results[name].reached else limit
    return results


def result_of(curve: Iterable[Point], bleu: float, limit: float) -> Result:
    """Follow a curve until it reaches `bleu` or passes `limit` seconds. The time is interpolated between two points."""
    earlier = None
    for point in curve:
        if point.bleu >= bleu:
            seconds = point.seconds
            if earlier:
                seconds -= (point.seconds - earlier.seconds) * (point.bleu - bleu) / (point.bleu - earlier.bleu)
            return Result(True, seconds, bleu)
        earlier = point
        if point.seconds > limit:
            break
    assert earlier is not None
    return Result(False, *earlier)


def resumed(file: Path, start: Callable[[], Generator[Point, None, None]]) -> Generator[Point]:
    """A curve that is saved as it comes. One that an earlier call saved is run again only if more of it is wanted."""
    saved = json.loads(file.read_text()) if file.exists() else {"points": [], "ended": False}
    yield from map(Point._make, saved["points"])
    if saved["ended"]:
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    with closing(start()) as curve:
        for point in islice(curve, len(saved["points"]), None):
            print(f"  {file.stem}: {point.bleu:.1f} BLEU after {point.seconds:.0f} s", file=sys.stderr)
            saved["points"].append(point)
            file.write_text(json.dumps(saved))
            yield point
    file.write_text(json.dumps(saved | {"ended": True}))


def our_config(bench: Bench, race: Race) -> str:
    """The recipe with the race's settings. It validates after nine tenths of its steps, and at the end."""
    settings = with_defaults(race.settings, YAML(typ="safe").load(_RECIPE))
    settings["data"] |= {"root": storage.join(storage.parent(bench.multi30k), race.corpus), "test": []}
    timing = {"checkpoint_every": settings["train"]["steps"] * 9 // 10, "bleu_sentences": 2000}
    settings["train"] |= timing | {"precision": bench.precisions[0]}
    del settings["run_dir"], settings["tracking"]
    return bench.config_file("learning", settings | {"cluster": {"device": "cpu", "address": "local"}})


def our_curve(bench: Bench, config_file: str) -> Generator[Point, None, None]:
    """Our BLEU over time, which includes preparing, starting Ray and MLflow, and validating."""
    with closing(timed_training(bench, config_file)) as records:
        for seconds, record in records:
            if "valid_bleu" in record.metrics:
                yield Point(seconds, record.metrics["valid_bleu"])
