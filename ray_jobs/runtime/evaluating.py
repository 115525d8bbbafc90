"""Scores a model's directions: in this process, or spread over Ray workers."""

import json
from dataclasses import dataclass
from functools import partial
from typing import Any

from data_tools.held_out import read_test_sets
from data_tools.measures import wrong_language_share
from data_tools.sources import Source
from m2scale import storage
from m2scale.config import schema
from m2scale.decoding.translator import Translator
from m2scale.errors import UserError
from m2scale.evaluation import scores
from m2scale.model_folder import ModelFolder
from m2scale.tasks import Pair
from ray_jobs.runtime.preflight import require_lasting
from ray_jobs.runtime.resources import worker_resources
from ray_jobs.runtime.session import Session

Tests = dict[Pair, scores.TestSet]

_RESAMPLES = 1000


@dataclass(frozen=True)
class Scoring:
    model: str
    beam: int = 4
    device: str = "auto"
    precision: str = "auto"
    intervals: bool = False
    against: str | None = None  # another model, for a paired bootstrap


def evaluate_job(
    scoring: Scoring,
    sources: list[Source],
    directions: str | None = None,
    out: str | None = None,
    workers: int = 1,
    tracked: bool = True,
) -> dict[str, Any]:
    require_lasting({"--out": out})
    folder = ModelFolder(scoring.model)
    tests = _choose_tests(folder, sources, directions)
    if workers == 1:
        parts = [_score(scoring, tests)]
    else:
        ordered = sorted(tests)  # directions with one source stay together, and share its encoding
        shares = [ordered[n * len(tests) // workers : (n + 1) * len(tests) // workers] for n in range(workers)]
        with Session(schema.Cluster(workers=workers, device=device_kind(scoring.device))) as session:
            jobs = [partial(_score, scoring, {pair: tests[pair] for pair in share}) for share in shares if share]
            parts = session.run_tasks(jobs, worker_resources(session))
    scored = {name: score for part, _ in parts for name, score in part.items()}
    result = {"directions": scored, **scores.means(list(scored.values())), "beam": scoring.beam}
    texts = {
        f"{a}.{b}.txt": "".join(f"{line}\n" for line in lines).encode()
        for _, part in parts
        for (a, b), lines in part.items()
    }
    metrics = {f"{metric}/{name}": score[metric] for name, score in scored.items() for metric in ("bleu", "chrf")}
    if not directions:  # a mean over some directions would not compare with other runs'
        metrics |= {
            name: value for name, value in result.items() if name.endswith(("_bleu", "_language")) and value is not None
        }
    if tracked:
        publish(folder, metrics, texts | {"scores.json": json.dumps(result, indent=1).encode()}, out)
    return result


def device_kind(device: str) -> Any:
    kind = device.partition(":")[0]
    if kind not in ("auto", "cpu", "cuda"):
        raise UserError(f"'{device}' is not a device. Use auto, cpu or cuda.")
    return kind


def publish(folder: ModelFolder, metrics: dict[str, float], files: dict[str, bytes], out: str | None) -> None:
    """Write the files to `out`, and add all to the MLflow run of a model that is still in its run's folder."""
    note = storage.join(storage.parent(folder.location), "run.json")
    if folder.location.endswith("/model") and storage.exists(note):
        from m2scale.tracking import log_scores  # slow to import

        log_scores(note, {f"test/{name}": value for name, value in metrics.items()}, folder.index.step, files)
    for name, content in files.items() if out else ():
        storage.write_bytes(storage.join(out or "", name), content)


def _choose_tests(folder: ModelFolder, sources: list[Source], directions: str | None) -> Tests:
    named = sorted({code for source in sources for code in source.languages})
    texts = read_test_sets(sources, named)
    wanted = [tuple(name.strip().split(":")) for name in directions.split(",")] if directions else list(texts)
    if missing := [":".join(pair) for pair in wanted if pair not in texts]:
        raise UserError(f"There is no test text for {', '.join(missing)}. The files have: {', '.join(named)}.")
    if not wanted:
        raise UserError("There is nothing to score: the config's data.test has no parallel text.")
    for code in sorted({code for pair in wanted for code in pair}):
        folder.require_language(code)
    return {pair: scores.TestSet(*map(tuple, sides)) for pair, sides in texts.items() if pair in wanted}


def _score(scoring: Scoring, tests: Tests) -> tuple[dict[str, dict[str, Any]], dict[Pair, list[str]]]:
    folder, resamples = ModelFolder(scoring.model), _RESAMPLES if scoring.intervals or scoring.against else 0
    translator = Translator.load(folder.location, scoring.device, scoring.precision)
    scored, hypotheses = scores.evaluate(translator, folder.index.coverage, tests, scoring.beam, resamples)
    for pair, lines in hypotheses.items():
        scored[":".join(pair)]["wrong_language"] = wrong_language_share(lines, tests[pair].references, pair[1])
    if scoring.against:
        other = Translator.load(scoring.against, scoring.device, scoring.precision)
        for pair, theirs in scores.translate_tests(other, tests, scoring.beam):
            scored[":".join(pair)] |= scores.paired_bootstrap(hypotheses[pair], theirs, tests[pair], pair[1], resamples)
    return scored, hypotheses
