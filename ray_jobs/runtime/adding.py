"""Adds languages to a model. Each trains by itself against the frozen rest, and the results are merged."""

from statistics import fmean
from typing import Any

from data_tools.corpora import Listed, list_sources
from m2scale import storage
from m2scale.checkpoint import Checkpoints
from m2scale.config import Config, schema
from m2scale.data.prepared import store_of
from m2scale.errors import RunError, UserError
from m2scale.merging import merge_models
from m2scale.model_folder import ModelFolder
from m2scale.training.lease import Lease
from ray_jobs.runtime.children import run_children, write_child_config
from ray_jobs.runtime.preflight import outputs_of, require_lasting, require_lasting_store
from ray_jobs.runtime.session import Session


def addition_configs(config: Config, base: ModelFolder) -> dict[str, Config]:
    """A training for each language that the base lacks. It sees only that language's corpora."""
    sources = [listed for split in ("train", "valid", "test") for listed in list_sources(config, split)]
    training = [listed.source.languages for listed in sources if listed.split == "train"]
    new = sorted({code for languages in training for code in languages} - set(base.languages))
    if not new:
        raise UserError(f"The model already has every language of data.train: {', '.join(base.languages)}.")
    configs = {}
    for language in new:
        known = {code for languages in training if language in languages for code in languages} & set(base.languages)
        partners = sorted(known if config.tasks.directions == "all" else known & {*base.index.coverage.hubs} or known)
        if not partners:
            raise UserError(f"No corpus pairs {language} with a language of the model: {', '.join(base.languages)}.")
        own = [listed for listed in sources if language in listed.source.languages]
        settings = config.model_dump()
        settings["run_dir"] = storage.join(config.run_dir, "languages", language)
        settings["data"] |= {"prepared": store_of(config), "train": [], "valid": [], "test": []}
        for listed in own:
            settings["data"][listed.split].append(_as_corpus(listed, config))
        directions = [name for code in partners for name in (f"{code}:{language}", f"{language}:{code}")]
        settings["tasks"] |= {"hub": partners, "directions": directions}
        settings["vocab"]["models"] = {code: path for code, path in config.vocab.models.items() if code == language}
        bridge = [] if config.model.bridge.kind == "none" else ["bridge"]
        settings["train"]["freeze"] = [*bridge, *(f"*.{code}" for code in partners)]
        settings["cluster"]["address"] = None  # it joins the parent's cluster
        settings["tracking"]["name"] = language
        configs[language] = Config.model_validate(settings)
    return configs


def _as_corpus(listed: Listed, config: Config) -> schema.Corpus:
    source, entry = listed.source, getattr(config.data, listed.split)[listed.corpus]
    if source.format == "text":
        return entry.model_copy(update={"each": None, "files": dict(zip(source.languages, source.files, strict=True))})
    return entry.model_copy(update={"each": None, "file": source.files[0], "languages": list(source.languages)})


def add_languages_job(config: Config) -> dict[str, Any]:
    assert config.train.init_from is not None
    require_lasting(outputs_of(config))
    base, out = ModelFolder(config.train.init_from), storage.join(config.run_dir, "model")
    configs = addition_configs(config, base)
    with Lease(config.run_dir), Session(config.cluster) as session:
        from m2scale.tracking import Tracker  # slow to import; mistakes come first

        require_lasting_store(config)
        tracker, status = Tracker(config), "FAILED"
        try:
            tags = config.tracking.tags | {"mlflow.parentRunId": tracker.run_id}
            jobs = {}
            for language, child in configs.items():
                tracked = child.model_copy(update={"tracking": child.tracking.model_copy(update={"tags": tags})})
                jobs[language] = [["train", write_child_config(tracked)]]  # a finished one only checks its data
            if failures := run_children(session, tracker.uri, jobs):
                causes = " ".join(f"{language}: {cause}" for language, cause in failures.items())
                raise RunError(f"Run the command again to redo only the languages that failed. {causes}")
            merge_models([base, *(ModelFolder(child.run_dir) for child in configs.values())], out, prefer={})
            tracker.log_model(out)
            status = "FINISHED"
        finally:
            tracker.close(status)
    reached = {
        code: newest.progress for code, child in configs.items() if (newest := Checkpoints(child.run_dir).newest())
    }
    return {
        "model": out,
        "steps": max(progress.step for progress in reached.values()),
        "loss": fmean(progress.loss or 0.0 for progress in reached.values()),
        "mlflow_run_id": tracker.run_id,
        "languages": {
            code: {"pack": storage.join(configs[code].run_dir, "model"), "valid_loss": progress.best_loss}
            for code, progress in reached.items()
        },
    }
