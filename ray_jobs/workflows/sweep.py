"""A sweep: variants of one config, each trained and scored with several seeds."""

import json
import re
from typing import Annotated, Any

from pydantic import Field

from m2scale import storage
from m2scale.artifacts.checkpoint import Checkpoints
from m2scale.artifacts.run_config import load_run_config
from m2scale.config import Config, schema
from m2scale.config.loading import checked, read_tree
from m2scale.errors import RunError, UserError
from m2scale.tracking.address import tracking_uri
from ray_jobs.runtime.children import run_children, write_child_config
from ray_jobs.runtime.preflight import require_persistent, require_persistent_store
from ray_jobs.workflows.job import locked_job

Seeds = Annotated[list[schema.Seed], Field(min_length=1)]


class Sweep(schema.Section):
    config: schema.Location
    run_dir: schema.Location
    seeds: Seeds = Field([1])
    settings: dict[str, Any] = Field({})  # for every variant, by dotted key
    variants: Annotated[dict[str, dict[str, Any] | None], Field(min_length=1)]


def sweep_configs(location: str, overrides: list[str]) -> tuple[str, dict[str, Config]]:
    """The sweep's folder, and a checked config for each variant and seed."""
    location = storage.absolute(location)
    sweep, here = checked(Sweep, read_tree(location), location), storage.parent(location)
    given = [override.removeprefix("run_dir=") for override in overrides if override.startswith("run_dir=")]
    folder = storage.absolute(given[-1]) if given else storage.absolute(sweep.run_dir, here)
    require_persistent({"run_dir": folder})
    configs: dict[str, Config] = {}
    for variant, variant_settings in sweep.variants.items():
        # Not merged as dictionaries, where a variant's `train` would replace the whole of the sweep's.
        settings = [*sweep.settings.items(), *(variant_settings or {}).items()]
        seeds = dict(settings).get("seeds", sweep.seeds)
        for seed in seeds if isinstance(seeds, list) else [seeds]:
            name = f"{re.sub(r'[^A-Za-z0-9_+-]+', '-', variant)}-seed{seed}"
            if name in configs:
                raise UserError(f"{location}: two runs would share the folder {name}. Rename a variant.")
            fixed = {"seed": seed, "tracking.name": f"{variant}, seed {seed}", "tracking.tags.variant": variant}
            changes = [f"{key}={json.dumps(value)}" for key, value in [*settings, *fixed.items()] if key != "seeds"]
            places = [f"data.prepared={folder}/prepared", *changes, *overrides, f"run_dir={folder}/{name}"]
            configs[name] = load_run_config(storage.absolute(sweep.config, here), places)
    return folder, configs


def sweep_job(folder: str, configs: dict[str, Config]) -> None:
    first = next(iter(configs.values()))
    require_persistent_store(first.tracking)
    with locked_job(folder, [], first.cluster) as job:
        jobs = {name: commands for name, config in configs.items() if (commands := _remaining_commands(config))}
        if jobs and (failures := run_children(job.session, tracking_uri(first.tracking.uri), jobs, job.require_lock)):
            causes = " ".join(f"{name}: {cause}" for name, cause in failures.items())
            raise RunError(f"Run the sweep again to redo only the runs that failed. {causes}")


def _remaining_commands(config: Config) -> list[list[str]]:
    """The commands that a run still needs: none if it has finished with these same settings."""
    config = config.model_copy(update={"cluster": config.cluster.model_copy(update={"address": None})})
    scores, file = storage.join(config.run_dir, "scores"), storage.join(config.run_dir, "config.json")
    last_written = storage.join(scores, "analysis.json")
    if checkpoint := Checkpoints(config.run_dir).newest():
        checkpoint.require_compatible(config)
    before = storage.read_bytes(file) if storage.exists(file) else None
    if storage.read_bytes(write_child_config(config)) != before:
        storage.remove(last_written)
    if storage.exists(last_written):
        return []
    scoring = [[command, config.run_dir, "--config", file, "--out", scores] for command in ("evaluate", "analyze")]
    return [["train", file], *(scoring if config.data.test else [])]
