"""Scores a model's directions: in this process, or spread over Ray workers."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from data_tools.corpora.held_out import identify, read_test_sets
from data_tools.corpora.listing import with_media
from data_tools.corpora.sources import BLANK_LINES, Source
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.pretrained import Pretrained, open_model
from m2scale.config import schema
from m2scale.config.pack import PICTURE
from m2scale.errors import UserError
from m2scale.evaluation.publish import Destination
from m2scale.evaluation.scoring import Scoring, Tests, TestSet, means, pool_resamples, score_model
from m2scale.inference.options import search_for
from m2scale.languages.direction import Direction
from m2scale.pack_kind import kind_for_option
from m2scale.text.pivot import AUTO, DIRECT
from ray_jobs.runtime import runs_on_the_head
from ray_jobs.runtime.preflight import require_persistent
from ray_jobs.runtime.resources import device_kind, worker_resources
from ray_jobs.runtime.session import Session

log = logging.getLogger(__name__)

T = TypeVar("T")
_ROUTE_SCORES = ("direct_bleu", "pivot_bleu")
_MEANS = ("_bleu", "_language", "_lagging", "_consistency")  # the endings of their names


def evaluate_job(
    scoring: Scoring,
    sources: list[Source],
    directions: Sequence[Direction] = (),
    out: str | None = None,
    workers: int = 1,
    tracked: bool = True,
    name: str | None = None,
    tracking_uri: str | None = None,
    cluster: schema.Cluster | None = None,
) -> dict[str, Any]:
    """Score the model on `sources`, write the results to `out`, and add them to the model's MLflow run if `tracked`.

    A job that scores what it has just trained passes its own `cluster`.
    """
    require_persistent({"--out": out})
    model, options = open_model(scoring.model), scoring.options
    if options.documents and isinstance(model, ModelFolder):
        options = replace(options, decoder=kind_for_option("documents").choose_decoder(model, options))
        scoring, sources = replace(scoring, options=options), list(map(_in_documents, sources))
    sources = [with_media(source, model.spoken if isinstance(model, ModelFolder) else []) for source in sources]
    if scoring.noise and any(source.media not in ("", PICTURE) for source in sources):
        raise UserError("--noise changes text, so it is not for speech.")
    view = model.view(options.domain, options.decoder) if isinstance(model, ModelFolder) else model
    beam = search_for(view.model_config.pack if isinstance(view, ModelFolder) else None, options.beam).beam
    tests = _choose_tests(view, sources, directions)
    if options.glossary and len({pair.target for pair in tests}) > 1:
        raise UserError("A glossary is for one target language. Name its directions with --directions.")
    if scoring.against and not any(map((other := open_model(scoring.against)).has_direction, tests)):
        other.require_direction(min(tests))
    log.info("Translating %d directions.", len(tests))
    parts = run_on_workers(score_model, scoring, tests, workers, cluster)
    scored = {name: score for part, _ in parts for name, score in part.items()}
    files = {}
    for direction, scores in scored.items():
        for file, text in scores.pop("files", {}).items():
            files[f"{direction.replace(':', '.')}/{file}"] = text.encode()
    result = {"directions": scored, **means(list(scored.values())), "beam": beam if options.wait is None else 1}
    compared = [test for pair, test in tests.items() if "other_bleu" in scored[str(pair)]]
    result |= pool_resamples(list(scored.values()), max((len(test.sources) for test in compared), default=0))
    for _, hypotheses in parts:
        for pair, lines in hypotheses.items():
            files[f"{pair.source}.{pair.target}.txt"] = "".join(f"{line}\n" for line in lines).encode()
    files["scores.json"] = json.dumps(result, indent=1).encode()
    metrics = score_metrics(result, with_means=not directions)  # a mean over some directions is not comparable
    test_set, digest = identify(sources, name)
    waiting = options.wait and f"wait-{options.wait}".replace(":", "-")
    variant = [options.domain, options.glossary and "glossary", scoring.tokenizer, options.decoder, waiting]
    variant.append("documents" if options.documents else None)
    variant.append(None if options.via == AUTO else f"via-{options.via or DIRECT}")
    if any(variant):  # such scores do not compare with the plain ones
        test_set = "-".join([test_set, *(str(part) for part in variant if part)])
        digest = scoring.variant_digest(digest, scoring.tokenizer)
    Destination(out, tracked, tracking_uri).publish(model, (test_set, digest), metrics, files)
    return result


def score_metrics(result: dict[str, Any], with_means: bool) -> dict[str, float]:
    """The scores under their names in MLflow."""
    metrics: dict[str, float] = {}
    for direction, scores in result["directions"].items():
        keys = ["bleu", "chrf", "ter", *(_ROUTE_SCORES if "pivot_bleu" in scores else ())]
        metrics |= {f"{key}/{direction}": scores[key] for key in keys if key in scores}
        metrics[f"chrf_plus_plus/{direction}"] = scores["chrf++"]
    if with_means:
        metrics |= {name: value for name, value in result.items() if name.endswith(_MEANS) and value is not None}
        for mean in ("supervised_bleu", "zero_shot_bleu"):
            if interval := result[f"{mean}_interval"]:
                metrics[f"{mean}_low"], metrics[f"{mean}_high"] = interval
        metrics |= {f"{group}/{name}": share for group in ("kept", "noise") for name, share in result[group].items()}
    return metrics


def _in_documents(source: Source) -> Source:
    """The source, with blank lines as document ends if it is plain text and names no documents."""
    is_plain = source.format in ("text", "tsv") and not source.documents
    return replace(source, documents=BLANK_LINES) if is_plain else source


def run_on_workers(
    score: Callable[[Scoring, Tests], T], scoring: Scoring, tests: Tests, workers: int, cluster: schema.Cluster | None
) -> list[T]:
    """Call `score` on each worker's share of the directions.

    A single worker's share is scored in this process, unless this is a cluster's head and its workers have GPUs.
    """
    settings = cluster or schema.Cluster(device=device_kind(scoring.device))
    with Session(settings.model_copy(update={"workers": workers, "min_workers": None})) as session:
        is_head = not session.is_private and (cluster is not None or runs_on_the_head())
        if workers == 1 and not (is_head and "GPU" in worker_resources(session)):
            return [score(scoring, tests)]
        ordered = sorted(tests)  # directions with one source stay together, and share its encoding
        shares = [ordered[n * len(tests) // workers : (n + 1) * len(tests) // workers] for n in range(workers)]
        remote = replace(scoring, device=session.use_device(scoring.device))
        jobs = [partial(score, remote, {pair: tests[pair] for pair in share}) for share in shares if share]
        return session.run_tasks(jobs, worker_resources(session))


def _choose_tests(model: ModelFolder | Pretrained, sources: list[Source], directions: Sequence[Direction]) -> Tests:
    """The test set of each direction to score: those named, or else all that both the files and the model have."""
    named = sorted({code for source in sources for code in source.natural_languages})
    texts = read_test_sets(sources, named)
    source_only = model.sources if isinstance(model, ModelFolder) else []
    texts = {pair: text for pair, text in texts.items() if pair.target not in source_only or pair in directions}
    if isinstance(model, ModelFolder) and not directions:  # a language that it lacks altogether is refused below
        texts = {p: text for p, text in texts.items() if model.has_direction(p) or not set(p) <= set(model.languages)}
    may_be_one_way = isinstance(model, Pretrained) or model.model_config.imported
    wanted = directions or [pair for pair in texts if may_be_one_way and model.has_direction(pair)] or list(texts)
    if missing := [str(pair) for pair in wanted if pair not in texts]:
        raise UserError(f"There is no test text for {', '.join(missing)}. The files have: {', '.join(named)}.")
    if not wanted:
        raise UserError("There is nothing to score: the config's data.test has no parallel text.")
    for pair in wanted:
        model.require_direction(pair)
    return {
        pair: TestSet(*(tuple[Any, ...](side) for side in sides)) for pair, sides in texts.items() if pair in wanted
    }
