"""The backtranslate command."""

import json
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from m2scale.cli.options import AnyModel, AsJson, Beam, Decoder, Device, Precision, Workers
from m2scale.errors import UserError

if TYPE_CHECKING:
    from data_tools.corpora.sources import Source


def backtranslate(
    model: AnyModel,
    out: Annotated[str, Option(help="A folder that data.train can name.")],
    files: Annotated[
        list[str] | None, Argument(metavar="[LANG=FILE ...]", help="Real text; by default the model's training text.")
    ] = None,
    directions: Annotated[str | None, Option(help="The directions to be trained, as in fr:de,cs:de.")] = None,
    method: Annotated[str, Option(help="beam, greedy, top-k, nucleus or noised-beam.")] = "beam",
    beam: Beam = None,
    decoder: Decoder = None,
    top_k: int = 10,
    top_p: float = 0.9,
    via: Annotated[str | None, Option(help="Generate through this language.")] = None,
    forward: Annotated[bool, Option("--forward", help="Make the real text the source, not the target.")] = False,
    seed: int = 1,
    min_score: Annotated[float | None, Option(help="Drop rows with a lower mean log-probability.")] = None,
    min_round_trip: Annotated[float | None, Option(help="Drop rows that translate back with a lower chrF.")] = None,
    max_ratio: Annotated[float, Option(help="Drop rows whose lengths differ by more.")] = 3.0,
    export: Annotated[Literal["tsv", "parquet"] | None, Option(help="Also write one such file a direction.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate the rows and the time.")] = False,
    encoding: str = "utf-8",
    tracking_uri: Annotated[str | None, Option(help="MLflow's store; by default that of the model's run.")] = None,
    experiment: Annotated[str, Option(help="The MLflow experiment.")] = "backtranslation",
    log_text: Annotated[bool, Option("--log-text", help="Also log a few rows of each direction to MLflow.")] = False,
    workers: Workers = 1,
    accelerator_type: Annotated[str | None, Option(help="Only GPUs of this kind, such as A100.")] = None,
    device: Device = "auto",
    precision: Precision = "auto",
    as_json: AsJson = False,
) -> None:
    """Make synthetic training data from monolingual text."""
    from data_tools.corpora import synthetic
    from data_tools.synthetic.backtranslation import choose_directions, recipe_for
    from m2scale import storage
    from m2scale.artifacts.pretrained import open_model
    from m2scale.cli.tables import drop_reasons, print_table
    from m2scale.config.loading import checked
    from m2scale.config.schema import Cluster, SyntheticData, Tracking
    from m2scale.inference.precision import require_precision
    from m2scale.languages.direction import parse_directions
    from m2scale.tracking.address import read_run_file, recorded_uri
    from ray_jobs.runtime.resources import device_kind
    from ray_jobs.workflows.backtranslate import Backtranslation, backtranslate_job, estimate

    require_precision(precision)
    generator, sources = open_model(model), [source for file in files or [] for source in _sources(file, encoding)]
    generation = {"method": method, "top_k": top_k, "top_p": top_p, "seed": seed, "via": via, "decoder": decoder}
    settings = {
        "precision": precision,
        "generation": generation | ({} if beam is None else {"beam": beam}),
        "filters": {"min_score": min_score, "min_round_trip": min_round_trip, "max_ratio": max_ratio},
    }
    pairs = choose_directions(generator, parse_directions(directions), {s.languages[0] for s in sources}, forward)
    recipe = recipe_for(generator, pairs, forward, checked(SyntheticData, settings, "backtranslate"))
    job = Backtranslation(storage.model_name(model), recipe, storage.absolute(out), device)
    if dry_run:
        expected = estimate(job, sources, workers)
        time = timedelta(seconds=round(expected["seconds"]))
        text = f"About {expected['rows']:,} rows in {time} on {workers} workers like this machine."
        print(json.dumps(expected) if as_json else text)
        return
    run_file = read_run_file(generator.location)
    uri = tracking_uri or (run_file and recorded_uri(run_file))
    tracking = {"uri": uri, "experiment": experiment, "log_text": log_text}
    cluster = Cluster(workers=workers, min_workers=1, device=device_kind(device), accelerator_type=accelerator_type)
    result = backtranslate_job(job, sources, cluster, checked(Tracking, tracking, "backtranslate"))
    if export:
        synthetic.export(job.out, export)
    if as_json:
        print(json.dumps(result))
    else:
        dropped = {pair: drop_reasons(counts) for pair, counts in result["dropped"].items()}
        rows = ((pair, kept, dropped[pair]) for pair, kept in result["directions"].items())
        print_table("Synthetic rows", ["", "kept", "dropped"], rows)
        if result["warnings"]:
            print("Read a sample before you train on these rows: the model is probably too weak to help.")
        print(f"To train on them, add to data.train: {{file: {job.out}}}")


def _sources(argument: str, encoding: str) -> list["Source"]:
    from data_tools.corpora.sources import Source, find_files, known_format
    from m2scale import storage

    language, _, pattern = argument.partition("=")
    if not pattern:
        raise UserError(f"'{argument}' does not name its language. Write LANG=FILE, as in de=news.de.")
    template = Source(known_format(pattern) or "text", (storage.absolute(pattern),), (language,), encoding=encoding)
    return find_files(template, argument)
