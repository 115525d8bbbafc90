"""The sweep and compare commands."""

import json
from dataclasses import asdict
from functools import partial
from typing import Annotated

from typer import Argument, Option

from m2scale.cli.options import AsJson, Overrides


def sweep(
    sweep_file: Annotated[str, Argument(metavar="SWEEP_FILE")], overrides: Overrides = None, as_json: AsJson = False
) -> None:
    """Train and score variants of a config side by side. Finished runs are skipped."""
    from m2scale.tracking.address import tracking_uri
    from ray_jobs.workflows.sweep import sweep_configs, sweep_job

    folder, configs = sweep_configs(sweep_file, overrides or [])
    sweep_job(folder, configs)
    first = next(iter(configs.values()))
    compare(tracking_uri(first.tracking.uri), first.tracking.experiment, f"{folder}/report.html", as_json)


def compare(
    tracking_uri: Annotated[str | None, Option(help="By default MLFLOW_TRACKING_URI, or sqlite:///mlflow.db.")] = None,
    experiment: Annotated[str | None, Option(help="By default all of them.")] = None,
    out: Annotated[str | None, Option(help="Also write an HTML report to this file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Rank the runs in MLflow, with the settings in which they differ."""
    from m2scale import storage
    from m2scale.cli.tables import print_table
    from m2scale.evaluation.ranking import COLUMNS, rank
    from m2scale.tracking import address, queries

    uri = address.tracking_uri(tracking_uri)
    ranked = rank(queries.read_runs(uri, experiment))
    if out:
        from m2scale.evaluation.report import render

        page = render(
            ranked, partial(queries.read_curve, uri), partial(queries.read_artifact, uri, name="scores/space.png")
        )
        storage.write_bytes(storage.absolute(out), page.encode())
    if as_json:
        print(json.dumps({"runs": [asdict(run) for run in ranked]}))
        return
    rows = (
        [
            run.name + ("" if run.status == "FINISHED" else f" ({run.status.lower()})"),
            *("" if score is None else f"{score:.2f}" for score in run.scores.values()),
            "\n".join(f"{key}={value:.40}" for key, value in run.differences.items()),
        ]
        for run in ranked
    )
    print_table("Runs, best first", ["run", *COLUMNS, "settings that differ"], rows, limit=None)
