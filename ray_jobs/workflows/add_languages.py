"""Adds languages to a model. Each trains by itself against the frozen rest, and the results are merged."""

import logging
from statistics import fmean
from typing import TYPE_CHECKING, Any

from data_tools.corpora.held_out import identify
from data_tools.corpora.listing import list_sources
from data_tools.corpora.sources import Source
from m2scale import storage
from m2scale.artifacts.card import write_card
from m2scale.artifacts.checkpoint import Checkpoints
from m2scale.artifacts.merge import merge_models
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.run_config import starting_model
from m2scale.config import Config
from m2scale.errors import RunError
from m2scale.evaluation.scoring import Scoring
from m2scale.languages.direction import Direction, directions_among
from ray_jobs.runtime.children import run_children, write_child_config
from ray_jobs.workflows.addition_configs import addition_configs
from ray_jobs.workflows.evaluate import evaluate_job, score_metrics
from ray_jobs.workflows.job import require_no_training_in, run_dir_job
from ray_jobs.workflows.routes import record_validation_routes
from ray_jobs.workflows.run_log import log_config

if TYPE_CHECKING:
    from m2scale.tracking.tracker import Tracker

log = logging.getLogger(__name__)

_NAMED_LANGUAGES = 3


def add_languages_job(config: Config) -> dict[str, Any]:
    """Train each new language as a Ray job, merge them into RUN_DIR/model, and score the new directions."""
    base, out = starting_model(config), storage.join(config.run_dir, "model")
    configs = addition_configs(config, base)
    require_no_training_in(config.run_dir)
    with run_dir_job(config, "model", "languages", "report.json") as job:
        tracker = job.open_run(config.tracking)
        log_config(tracker, config, None)
        tracker.log_params({"job": "add-language", "added_languages": " ".join(configs)})
        tags = config.tracking.tags | {"mlflow.parentRunId": tracker.run_id}
        jobs = {}
        for language, child in configs.items():
            tracked = child.model_copy(update={"tracking": child.tracking.model_copy(update={"tags": tags})})
            jobs[language] = [["train", write_child_config(tracked)]]  # a finished one only checks its data
        if failures := run_children(job.session, tracker.uri, jobs, job.require_lock):
            causes = " ".join(f"{language}: {cause}" for language, cause in failures.items())
            raise RunError(f"Run the command again to redo only the languages that failed. {causes}")
        job.require_lock()
        packs = [ModelFolder(child.run_dir) for child in configs.values()]
        merge_models([base, *packs], out, {}, new_bridge=packs[0] if config.addition.train_bridge else None)
        write_card(out, [base, *packs])
        job.session.close()  # scoring starts its own, if it needs one
        record_validation_routes(config, job, ModelFolder(out), () if config.addition.train_bridge else base.languages)
        log.info("Scoring the new directions.")
        sources = [listed.source for listed in list_sources(config, "test") or list_sources(config, "valid")]
        report = _report(config, base, ModelFolder(out), sources)
        storage.write_json(storage.join(config.run_dir, "report.json"), report)
        tracker.log_json("report.json", report)
        scores = report["new_directions"]
        job.log_model(tracker, out, _as_test_set(tracker, scores, sources, list(configs)) if scores else {})
    reached = {code: Checkpoints(child.run_dir).progress() for code, child in configs.items()}
    return {
        "model": out,
        "steps": max(progress.step for progress in reached.values()),
        "loss": fmean(progress.loss or 0.0 for progress in reached.values()),
        "mlflow_run_id": tracker.run_id,
        "languages": {
            code: {"pack": storage.join(configs[code].run_dir, "model"), "valid_loss": progress.best_loss}
            for code, progress in reached.items()
        },
        "report": report,
    }


def _as_test_set(
    tracker: "Tracker", scores: dict[str, Any], sources: list[Source], languages: list[str]
) -> dict[str, float]:
    """Make the new directions the run's first test set, and return their metrics.

    It is a set of its own, since means over some directions do not compare with those over all.
    """
    name, digest = identify(sources, None)
    name = f"{name}-{'-'.join(languages) if len(languages) <= _NAMED_LANGUAGES else 'added'}-directions"
    tracker.log_tags({"test_set": name, f"test_set.{name}": storage.digest(f"{digest} {languages}".encode())})
    return {f"test/{key}": value for key, value in score_metrics(scores, with_means=True).items()}


def _report(config: Config, base: ModelFolder, grown: ModelFolder, sources: list[Source]) -> dict[str, Any]:
    """Which old files changed, and the new languages' scores on `sources`."""
    old, new = (model.index.modules | model.index.vocabularies for model in (base, grown))
    changed = [name for name, file in old.items() if new[name].digest != file.digest]
    known = [[code for code in source.languages if code in grown.languages] for source in sources]
    pairs = {pair for languages in known for pair in directions_among(languages) if grown.has_direction(pair)}
    old_pairs = {pair for pair in pairs if set(pair) <= set(base.languages)}
    report = {"changed_old_modules": changed, "new_directions": _scores(config, grown, sources, pairs - old_pairs)}
    if changed:
        report["old_directions_before"] = _scores(config, base, sources, old_pairs)
        report["old_directions_after"] = _scores(config, grown, sources, old_pairs)
    return report


def _scores(config: Config, model: ModelFolder, sources: list[Source], pairs: set[Direction]) -> dict[str, Any] | None:
    if not pairs:
        return None
    return evaluate_job(Scoring(model.location), sources, sorted(pairs), tracked=False, cluster=config.cluster)
