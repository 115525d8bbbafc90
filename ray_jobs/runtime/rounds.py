"""Rounds of back-translation: generate, train, evaluate. Each stage resumes by itself, so the whole does too."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from data_tools.backtranslation import Recipe, choose_directions
from data_tools.corpora import list_sources
from data_tools.prepare import Preparation
from m2scale import storage
from m2scale.config import Config
from m2scale.data.prepared import store_of
from m2scale.merging import merge_models
from m2scale.model_card import write_card
from m2scale.model_folder import ModelFolder
from m2scale.training.lease import Lease
from ray_jobs.runtime.backtranslating import Job, backtranslate_job
from ray_jobs.runtime.evaluating import Scoring, evaluate_job
from ray_jobs.runtime.preflight import outputs_of, require_lasting, require_lasting_store
from ray_jobs.runtime.preparing import run_preparation
from ray_jobs.runtime.session import Session
from ray_jobs.runtime.training import Outcome

log = logging.getLogger(__name__)


def rounds_job(config: Config, train: Callable[[Config], Outcome]) -> Outcome:
    """With no train.init_from, round 0 trains the first model. The last round's is copied to RUN_DIR/model."""
    require_lasting(outputs_of(config))
    preparation, out = Preparation(config), storage.join(config.run_dir, "model")
    with Lease(config.run_dir):
        with Session(config.cluster) as session:
            run_preparation(preparation, session)  # its text is what each round translates
        from m2scale.tracking import Tracker  # slow to import; mistakes come first

        require_lasting_store(config)
        tracker, status, model = Tracker(config), "FAILED", config.train.init_from
        try:
            for number in range(1 if model else 0, config.backtranslate.rounds + 1):
                log.info("Round %d of %d.", number, config.backtranslate.rounds)
                run_dir, settings = storage.join(config.run_dir, f"round-{number}"), config.model_dump()
                settings["tracking"]["tags"] |= {"mlflow.parentRunId": tracker.run_id}
                settings["data"]["prepared"], settings["train"]["init_from"] = store_of(config), model
                if model:
                    folder = storage.join(run_dir, "synthetic")
                    made = _generate(config, ModelFolder(model), folder)
                    settings["data"]["train"].append({"file": folder})
                    settings["tracking"]["tags"] |= {f"synthetic.{key}": str(value) for key, value in made.items()}
                settings["tracking"]["name"], settings["backtranslate"]["rounds"] = f"round {number}", 0
                outcome = train(Config.model_validate(settings | {"run_dir": run_dir}))
                model = outcome.model
                tracker.log_metrics(_test_scores(config, run_dir), number, time.time())
            merge_models([ModelFolder(outcome.model)], out, prefer={})
            write_card(out, [ModelFolder(outcome.model)])
            tracker.log_model(out)
            status = "FINISHED"
        except SystemExit:
            status = "KILLED"
            raise
        finally:
            tracker.close(status)
    return replace(outcome, model=out, mlflow_run_id=tracker.run_id)


def _generate(config: Config, model: ModelFolder, out: str) -> dict[str, Any]:
    """Returns what links the data to the model that made it."""
    settings = config.backtranslate
    if settings.generation.via:
        model.require_language(settings.generation.via)
    directions = choose_directions(model, settings.directions, set(), settings.forward)
    recipe = Recipe.model_validate(
        settings.model_dump(exclude={"rounds"}) | {"model": model.digest, "directions": directions}
    )
    job = Job(model.location, recipe, out, config.cluster.device, text_from=config.run_dir)
    link = {"rows": backtranslate_job(job, [], config.cluster)["rows"], "data": out, "model": model.digest}
    note = storage.join(storage.parent(model.location), "run.json")
    return link | ({"model_run": storage.read_json(note)["mlflow_run_id"]} if storage.exists(note) else {})


def _test_scores(config: Config, run_dir: str) -> dict[str, float]:
    """Scored again only if the round's model has changed."""
    if not config.data.test:
        return {}
    model = ModelFolder(run_dir)
    out = storage.join(run_dir, "scores", model.digest[:8])
    if not storage.exists(storage.join(out, "scores.json")):
        evaluate_job(Scoring(model.location), [listed.source for listed in list_sources(config, "test")], out=out)
    scores = storage.read_json(storage.join(out, "scores.json"))
    return {f"test/{name}": value for name, value in scores.items() if name.endswith("_bleu") and value is not None}
