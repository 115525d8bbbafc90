"""Rounds of back-translation: generate, train, evaluate. Each part resumes by itself, so the whole does too."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from data_tools.corpora.listing import list_sources
from data_tools.prepare.pipeline import Preparation
from data_tools.synthetic.backtranslation import choose_directions, recipe_for
from m2scale import storage
from m2scale.artifacts.card import write_card
from m2scale.artifacts.merge import merge_models
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.artifacts.pretrained import open_model
from m2scale.config import Config
from m2scale.config.schema import Automatic
from m2scale.data.prepared import store_of
from m2scale.evaluation.scoring import Scoring
from m2scale.languages.direction import Direction
from m2scale.tracking.address import read_run_file
from m2scale.training.journal import metrics_at
from ray_jobs.workflows.backtranslate import Backtranslation, backtranslate_job
from ray_jobs.workflows.evaluate import evaluate_job
from ray_jobs.workflows.job import require_no_training_in, run_dir_job
from ray_jobs.workflows.outcome import Outcome
from ray_jobs.workflows.prepare import run_preparation
from ray_jobs.workflows.run_log import log_config, model_metrics
from ray_jobs.workflows.settings import settled_config

log = logging.getLogger(__name__)

Train = Callable[[Config], Outcome]


def rounds_job(config: Config, train: Train) -> Outcome:
    """Run the rounds, and copy the last model to RUN_DIR/model. With no init_from, round 0 trains the first."""
    preparation, out = Preparation(config), storage.join(config.run_dir, "model")
    require_no_training_in(config.run_dir)
    if config.backtranslate.teacher:
        open_model(config.backtranslate.teacher, config.tracking.uri)  # a wrong name shows before round 0
    last = config.backtranslate.rounds
    with run_dir_job(config, "model", *(f"round-{n}" for n in range(last + 1))) as job:
        manifest, _ = run_preparation(preparation, job)  # its text is what each round translates
        config = settled_config(preparation, manifest, job.session)  # once, so that all rounds have the same
        job.session.close()  # each part of a round starts its own
        tracker, model = job.open_run(config.tracking), config.train.init_from
        log_config(tracker, config, manifest)
        for number in range(1 if model else 0, last + 1):
            job.require_lock()
            log.info("Round %d of %d.", number, last)
            run_dir, settings, origin = storage.join(config.run_dir, f"round-{number}"), config.model_dump(), {}
            settings["data"]["prepared"], settings["train"]["init_from"] = store_of(config), model
            if model:
                folder = storage.join(run_dir, "synthetic")
                origin = _generate(config, ModelFolder(model, config.tracking.uri), folder)
                settings["data"]["train"].append({"file": folder})
                settings["complete_pairs"] = {}  # only round 0 completes the pairs
            if number < last:
                settings["train"]["route_sentences"] = 0
            settled = Automatic(config.automatic.left_out)  # so that no message blames the user for a chosen value
            round_config = Config.model_validate(settings | {"run_dir": run_dir}).with_automatic(settled)
            outcome = train(as_child_run(round_config, tracker.run_id, f"round {number}", origin))
            model = outcome.model
            tracker.log_metrics(_test_scores(config, run_dir), number, time.time())
        job.require_lock()
        publish_round(ModelFolder(outcome.model), out)
        validation = metrics_at(round_config.run_dir, outcome.progress.model_step(round_config))
        job.log_model(tracker, out, model_metrics(validation))
    return replace(outcome, model=out, mlflow_run_id=tracker.run_id)


def as_child_run(config: Config, parent_run: str, name: str, origin: Mapping[str, Any]) -> Config:
    """The config of one round's training. Its MLflow run gets `origin` as tags: what generated its synthetic data."""
    tags = config.tracking.tags | {"mlflow.parentRunId": parent_run}
    tags |= {f"synthetic.{key}": str(value) for key, value in origin.items()}
    tracking = config.tracking.model_copy(update={"name": name, "registered": None, "tags": tags})
    backtranslate = config.backtranslate.model_copy(update={"rounds": 0})
    return config.model_copy(update={"tracking": tracking, "backtranslate": backtranslate})


def publish_round(model: ModelFolder, out: str) -> None:
    """Replace the model in `out` with this one, and its card."""
    merge_models([model], out, prefer={})
    write_card(out, [model])


def _generate(config: Config, model: ModelFolder, out: str) -> dict[str, Any]:
    """Back-translate the run's training text into `out`. Returns what links that data to the model that made it."""
    settings = config.backtranslate
    generator = open_model(settings.teacher, config.tracking.uri) if settings.teacher else model
    directions = choose_directions(model, list(map(Direction.parse, settings.directions)), set(), settings.forward)
    recipe = recipe_for(generator, directions, settings.forward, settings)
    work = Backtranslation(generator.location, recipe, out, config.cluster.device, text_from=config.run_dir)
    origin = {"rows": backtranslate_job(work, [], config.cluster)["rows"], "data": out, "model": recipe.model}
    run_file = read_run_file(generator.location)
    return origin | ({"model_run": run_file["mlflow_run_id"]} if run_file else {})


def _test_scores(config: Config, run_dir: str) -> dict[str, float]:
    """The mean BLEU scores of a round's model on data.test. They are measured again only if the model has changed."""
    if not config.data.test:
        return {}
    model = ModelFolder(run_dir)
    out = storage.join(run_dir, "scores", model.digest[:8])
    if not storage.exists(storage.join(out, "scores.json")):
        sources = [listed.source for listed in list_sources(config, "test")]
        scoring = Scoring(model.location)
        evaluate_job(scoring, sources, out=out, tracking_uri=config.tracking.uri, cluster=config.cluster)
    scores = storage.read_json(storage.join(out, "scores.json"))
    return {f"test/{name}": value for name, value in scores.items() if name.endswith("_bleu") and value is not None}
