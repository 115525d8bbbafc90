"""The choose-routes command, and the table of a model's routes."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from typer import Argument, Option

from m2scale.cli.options import AsJson, Device, Workers
from m2scale.errors import UserError


def choose_routes(
    model: Annotated[str, Argument(metavar="MODEL", help="A model folder or its URI. Its index is rewritten.")],
    files: Annotated[list[str], Argument(metavar="LANG=FILE ...", help="Line-aligned validation files.")],
    sentences: Annotated[int, Option(min=1, max=100_000, help="The most lines to use for a direction.")] = 1000,
    workers: Workers = 1,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Compare direct and pivot translation on validation text, and record each direction's route in the model."""
    from data_tools.corpora.zero_shot_text import zero_shot_text
    from m2scale import storage
    from m2scale.artifacts.model_folder import ModelFolder
    from m2scale.cli.evaluate import aligned_files
    from ray_jobs.workflows.routes import save_routes, with_routes

    if storage.is_mlflow_uri(model):
        raise UserError(f"A model in MLflow cannot be changed. Copy it first: m2scale merge {model} --out FOLDER")
    folder, source = ModelFolder(model), aligned_files(files)
    for code in source.languages:
        folder.require_language(code)
    if not (texts := zero_shot_text(folder.index.coverage, [source], sentences)):
        raise UserError("The files have no text for a zero-shot direction that can go through one of the model's hubs.")
    save_routes(routed := with_routes(folder, texts, device, workers))
    routes = {name: route.model_dump() for name, route in routed.index.routes.items()}
    print(json.dumps({"routes": routes})) if as_json else print_routes(routes)


def print_routes(routes: Mapping[str, Mapping[str, Any]]) -> None:
    from m2scale.cli.tables import print_table

    def row(name: str, route: Mapping[str, Any]) -> list[Any]:
        scores = f"{route['direct_bleu']:.1f}", f"{route['pivot_bleu']:.1f}"
        p_value = "" if route["p_value"] is None else f"{route['p_value']:.3f}"
        return [name, *scores, p_value, route["sentences"], f"via {route['via']}" if route["via"] else "direct"]

    if routes:
        headers = ["", "direct", "pivot", "p", "sentences", "default route"]
        print_table("Validation BLEU of the zero-shot directions", headers, (row(*each) for each in routes.items()))
    else:
        print("routes: none is recorded, so every direction is translated directly")
