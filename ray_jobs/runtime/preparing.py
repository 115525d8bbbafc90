"""Runs a preparation: on Ray when there is a cluster or much text, and otherwise in this process."""

import logging
from typing import Any

from data_tools.prepare import Preparation
from data_tools.report import write_report
from data_tools.store import run_here
from m2scale.config import Config
from m2scale.data.prepared import Manifest
from m2scale.training.lease import Lease
from ray_jobs.runtime.preflight import check_nodes, outputs_of, require_lasting
from ray_jobs.runtime.session import Session

log = logging.getLogger(__name__)

_WORTH_STARTING_RAY_BYTES = 32 << 20


def prepare_job(config: Config) -> dict[str, Any]:
    require_lasting(outputs_of(config))
    preparation = Preparation(config)
    with Lease(config.run_dir), Session(config.cluster) as session:
        if not session.is_private:
            check_nodes(session, config)
        return run_preparation(preparation, session)[1]


def run_preparation(preparation: Preparation, session: Session) -> tuple[Manifest, dict[str, Any]]:
    small = session.is_private and preparation.input_bytes < _WORTH_STARTING_RAY_BYTES
    try:
        manifest = preparation.run(run_here if small else session.run_tasks)
    finally:
        for warning in preparation.warnings:
            log.warning("%s", warning)
    return manifest, write_report(preparation, manifest)
