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
    compare(tracking_uri(first.tracking.uri), first.tracking.experiment, f"{folder}/report.html", as_json=as_json)


def compare(
    tracking_uri: Annotated[str | None, Option(help="By default MLFLOW_TRACKING_URI, or sqlite:///mlflow.db.")] = None,
    experiment: Annotated[str | None, Option(help="By default all of them.")] = None,
    out: Annotated[str | None, Option(help="Also write an HTML report to this file.")] = None,
    test_set: Annotated[str | None, Option(help="Rank on this test set, instead of each run's first.")] = None,
    as_json: AsJson = False,
) -> None:
    """Rank the runs in MLflow, with the settings in which they differ."""
    from m2scale.cli.tables import print_ranking
    from m2scale.evaluation.ranking import rank
    from m2scale.storage.output import open_output
    from m2scale.tracking import address, queries

    uri = address.tracking_uri(tracking_uri)
    ranked = rank(queries.read_runs(uri, experiment), test_set)
    if out:
        from m2scale.evaluation.report import render

        plot = partial(queries.read_artifact, uri, name="scores/space.png")
        page = render(ranked, partial(queries.read_curve, uri), plot)
        with open_output(out) as file:
            file.write(page.encode())
    print(json.dumps({"runs": [asdict(run) for run in ranked]})) if as_json else print_ranking(ranked)
