"""Scores a model's directions: in this process, or spread over Ray workers."""

import json
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from data_tools.corpora.held_out import identify, read_test_sets
from data_tools.corpora.sources import Source
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.config import schema
from m2scale.errors import UserError
from m2scale.evaluation.publish import Destination
from m2scale.evaluation.scoring import Scoring, Tests, TestSet, means, score_model
from m2scale.languages.direction import Direction
from ray_jobs.runtime.preflight import require_lasting
from ray_jobs.runtime.resources import device_kind, worker_resources
from ray_jobs.runtime.session import Session

log = logging.getLogger(__name__)


def evaluate_job(
    scoring: Scoring,
    sources: list[Source],
    directions: Sequence[Direction] = (),
    out: str | None = None,
    workers: int = 1,
    tracked: bool = True,
    name: str | None = None,
    tracking_uri: str | None = None,
) -> dict[str, Any]:
    require_lasting({"--out": out})
    folder = ModelFolder(scoring.model)
    tests = _choose_tests(folder, sources, directions)
    log.info("Translating %d directions.", len(tests))
    if workers == 1:
        parts = [score_model(scoring, tests)]
    else:
        ordered = sorted(tests)  # directions with one source stay together, and share its encoding
        shares = [ordered[n * len(tests) // workers : (n + 1) * len(tests) // workers] for n in range(workers)]
        with Session(schema.Cluster(workers=workers, device=device_kind(scoring.device))) as session:
            jobs = [partial(score_model, scoring, {pair: tests[pair] for pair in share}) for share in shares if share]
            parts = session.run_tasks(jobs, worker_resources(session))
    scored = {name: score for part, _ in parts for name, score in part.items()}
    result = {"directions": scored, **means(list(scored.values())), "beam": scoring.beam}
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
    files = texts | {"scores.json": json.dumps(result, indent=1).encode()}
    Destination(out, tracked, tracking_uri).publish(folder, identify(sources, name), metrics, files)
    return result


def _choose_tests(folder: ModelFolder, sources: list[Source], directions: Sequence[Direction]) -> Tests:
    named = sorted({code for source in sources for code in source.languages})
    texts = read_test_sets(sources, named)
    wanted = directions or list(texts)
    if missing := [str(pair) for pair in wanted if pair not in texts]:
        raise UserError(f"There is no test text for {', '.join(missing)}. The files have: {', '.join(named)}.")
    if not wanted:
        raise UserError("There is nothing to score: the config's data.test has no parallel text.")
    for code in sorted({code for pair in wanted for code in pair}):
        folder.require_language(code)
    return {pair: TestSet(*map(tuple, sides)) for pair, sides in texts.items() if pair in wanted}
