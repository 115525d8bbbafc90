"""Fills in the settings that a config leaves out: for a run, or beforehand for `plan` and `check`."""

import logging
from typing import NamedTuple

from data_tools.corpora.estimates import estimate_settings, measure
from data_tools.corpora.listing import coverage_of, list_sources
from data_tools.prepare.pipeline import Preparation
from m2scale.config import Config
from m2scale.config.automatic import as_overrides, chosen_settings, with_choices
from m2scale.data.prepared import Manifest
from m2scale.errors import UserError
from m2scale.languages.coverage import Coverage
from m2scale.parallel.sizing import choose_settings
from ray_jobs.runtime.gpus import local_gpus
from ray_jobs.runtime.resources import worker_resources
from ray_jobs.runtime.session import Session

log = logging.getLogger(__name__)

_WORTH_READING_FOR = {"vocab.size", "model.preset", "train.steps", "train.batch_tokens"}


class ExpectedRun(NamedTuple):
    config: Config
    coverage: Coverage
    manifest: Manifest | None  # if the data is prepared, and then the settings are exact
    warnings: list[str]


def settled_config(preparation: Preparation, manifest: Manifest, session: Session) -> Config:
    """The config of a finished preparation, with everything chosen that it left out."""
    config = preparation.config
    if config.automatic.pending:
        config = choose_settings(config, manifest, workers_have_gpus(session))
    if chosen := chosen_settings(config):
        log.info("Chosen for this data and these workers: %s", as_overrides(chosen))
    return config


def workers_have_gpus(session: Session) -> bool:
    """It does not wait for a private Ray to start."""
    if session.is_private:
        return session.cluster.device != "cpu" and bool(local_gpus())
    return "GPU" in worker_resources(session)


def expected_run(config: Config, has_gpu: bool) -> ExpectedRun:
    """What the config leaves out is chosen from its prepared data, or else from an estimate of its files."""
    coverage = coverage_of(config, list_sources(config, "train", must_exist=False))
    if manifest := Manifest.load(config.run_dir):
        size = manifest.chosen_vocab_size
        prepared = with_choices(config, {"vocab.size": size} if size else {})
        if manifest.was_made_for(prepared, coverage):
            return ExpectedRun(choose_settings(prepared, manifest, has_gpu), coverage, manifest, [])
    if not config.automatic.pending & _WORTH_READING_FOR:
        return ExpectedRun(config, coverage, None, [])
    unchosen = "The settings that the config leaves out cannot be chosen yet, so this assumes a large run."
    try:
        corpora = [(listed, measure(listed.source)) for listed in list_sources(config, "train")]
    except UserError as error:
        return ExpectedRun(config, coverage, None, [f"{unchosen} {error}"])
    return ExpectedRun(estimate_settings(config, coverage, corpora, has_gpu), coverage, None, [])
