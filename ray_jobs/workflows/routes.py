"""Records in a finished model which route each of its zero-shot directions should take: direct, or through the hub."""

import copy
import logging
from collections.abc import Collection, Mapping

from data_tools.corpora.listing import list_sources
from data_tools.corpora.zero_shot_text import SentencePairs, zero_shot_text
from m2scale.artifacts.card import write_card
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.config import Config, schema
from m2scale.errors import listing
from m2scale.languages.direction import Direction
from ray_jobs.workflows.job import Job

log = logging.getLogger(__name__)

_SENTENCES_WORTH_A_WORKER = 20_000


def record_validation_routes(config: Config, job: Job, model: ModelFolder, settled: Collection[str] = ()) -> None:
    """Compare the routes on the config's data.valid. Directions among the `settled` languages are left as they are."""
    sources = [listed.source for listed in list_sources(config, "valid")]
    if texts := zero_shot_text(model.index.coverage, sources, config.train.route_sentences, settled):
        job.session.close()  # the comparison starts its own, if it needs one
        workers = max(1, min(config.cluster.workers, sum(map(len, texts.values())) // _SENTENCES_WORTH_A_WORKER))
        routed = with_routes(model, texts, config.cluster.device, workers, config.cluster)
        job.require_lock()
        save_routes(routed)


def with_routes(
    model: ModelFolder,
    texts: Mapping[Direction, SentencePairs],
    device: str,
    workers: int,
    cluster: schema.Cluster | None = None,
) -> ModelFolder:
    """The model, with new routes for these directions. Nothing is written."""
    # These load PyTorch, which a training with nothing to compare does not need in its driver.
    from m2scale.evaluation.routes import compare_routes
    from m2scale.evaluation.scoring import Scoring, TestSet
    from ray_jobs.workflows.evaluate import run_on_workers

    log.info("Comparing direct and pivot translation in %d directions.", len(texts))
    tests = {pair: TestSet(*zip(*pairs, strict=True)) for pair, pairs in texts.items()}
    parts = run_on_workers(compare_routes, Scoring(model.location, device=device), tests, workers, cluster)
    routes = {name: route for part in parts for name, route in part.items()}
    if pivoted := sorted(name for name, route in routes.items() if route.via):
        log.info("The pivot is significantly better, and so the default, for %s.", listing(pivoted))
    routed = copy.copy(model)
    routed.index = model.index.model_copy(update={"routes": dict(sorted((model.index.routes | routes).items()))})
    return routed


def save_routes(model: ModelFolder) -> None:
    """Write the model's index and its card. No weights change."""
    model.index.publish(model.location)
    write_card(model.location, [model])
