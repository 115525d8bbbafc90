"""What a training tells MLflow."""

import json
import logging
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from data_tools.corpora.listing import validates_on_training_files
from m2scale import storage
from m2scale.artifacts.checkpoint import may_change_on_resume
from m2scale.config import Config, schema
from m2scale.config.automatic import as_overrides, chosen_settings
from m2scale.config.schema import flatten
from m2scale.data.prepared import Manifest, settings_digest
from m2scale.data.views import is_synthetic
from m2scale.training.diagnosis import diagnose
from m2scale.training.events import Artifact, Event, Notice, Record, Samples, Started
from m2scale.training.journal import clear_journal, read_journal

if TYPE_CHECKING:
    from m2scale.tracking.tracker import Tracker

log = logging.getLogger(__name__)


def log_config(tracker: "Tracker", config: Config, manifest: Manifest | None) -> None:
    """Log the settings as params and as a file. Without a manifest, leave out those that are yet to be chosen."""
    skipped = {"tracking.uri", *(() if manifest else config.automatic.pending)}
    settings = {key: value for key, value in config.flat().items() if key not in skipped}
    if manifest and config.train.init_from:  # its vocabularies are kept, whatever the config says
        settings["vocab.size"] = max(manifest.vocabulary_sizes.values())
    tracker.log_json(f"config/{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}.json", settings)
    params = {key: value for key, value in settings.items() if not key.startswith("tracking.")}
    for split in ("train", "valid", "test"):
        corpora = [each.model_dump(by_alias=True, exclude_defaults=True) for each in getattr(config.data, split)]
        params[f"data.{split}"] = json.dumps(corpora, ensure_ascii=False)
    tracker.log_params(params)
    if manifest and (chosen := chosen_settings(config)):
        tracker.log_tags({"chosen_settings": as_overrides(chosen)})


def model_metrics(metrics: Mapping[str, float]) -> dict[str, float]:
    """A model's mean validation scores, from its step's metrics. Their own names hold the latest step's in the run."""
    means = "valid_loss", "valid_bleu", "valid_zero_shot_bleu"
    return {f"model/{name}": metrics[name] for name in means if name in metrics}


class RunLog:
    def __init__(
        self,
        config: Config,
        resuming: bool,
        open_run: Callable[[schema.Tracking, str, bool], "Tracker"],
        show: Callable[[Event], None],
    ) -> None:
        self._config, self._resuming, self._open_run, self._show = config, resuming, open_run, show
        self._logs_samples = False

    @cached_property
    def tracker(self) -> "Tracker":
        """The MLflow run, opened at its first use."""
        fixed = {key: value for key, value in self._config.flat().items() if not may_change_on_resume(key)}
        identity = storage.digest(f"{fixed} {settings_digest(self._config)}".encode())
        tracker = self._open_run(self._config.tracking, identity, self._resuming)
        if not self._resuming:
            clear_journal(self._config.run_dir)
        return tracker

    @property
    def address(self) -> tuple[str, str]:
        return self.tracker.uri, self.tracker.run_id

    def begin(self, config: Config, manifest: Manifest, report: dict[str, Any]) -> None:
        """Log the data, and the config that has been completed for it."""
        self._config = config
        is_training_text = config.data.hold_out or validates_on_training_files(config)
        self._logs_samples = config.tracking.log_text or not is_training_text
        log_config(self.tracker, config, manifest)
        rows = sum(shard.rows for view, shards in manifest.train.items() if is_synthetic(view) for shard in shards)
        self.tracker.log_params({"data.synthetic": f"{rows:,} rows"})
        self._log_datasets(manifest)
        self.tracker.log_warnings("data", report["warnings"])
        self.tracker.log_json("data/report.json", report)
        if not self.tracker.logged_step:
            corpora = {str(n): {"kept": c["kept"], "dropped": c["dropped"]} for n, c in enumerate(report["corpora"])}
            counts = flatten({"corpus": corpora, "direction": report["directions"], "language": report["languages"]})
            self.tracker.log_metrics({f"data/{key}": value for key, value in counts.items()}, 0, time.time())
        self.catch_up()

    def _log_datasets(self, manifest: Manifest) -> None:
        """Log each corpus as a dataset, with a hash of the rows that training reads."""
        data = self._config.data
        splits = {"train": (data.train, manifest.train), "validation": (data.valid, manifest.valid)}
        for context, (corpora, views) in splits.items():
            for number, corpus in enumerate(corpora):
                content = [each.model_dump_json() for view in views.values() for each in view if each.corpus == number]
                files = corpus.locations
                name, digest = " ".join(map(storage.file_name, files)), storage.digest("".join(content).encode())
                self.tracker.log_dataset(name, digest, context, storage.absolute(files[0], data.root))
        shards = (shard for view in manifest.valid.values() for shard in view)
        if held_out := "".join(shard.model_dump_json() for shard in shards if shard.corpus == len(data.valid)):
            self.tracker.log_dataset("held-out rows", storage.digest(held_out.encode()), "validation", manifest.store)

    def log_changes(self, changes: list[dict[str, Any]], step: int) -> None:
        self.tracker.log_json("changes.json", changes)
        gains = {
            f"bleu_change/{change['number']}/{pair}": bleu["after"] - bleu["before"]
            for change in changes
            for pair, bleu in change["directions"].items()
        }
        self.tracker.log_metrics(gains, step, time.time())

    def catch_up(self) -> None:
        """Send the records that were saved with a checkpoint but never arrived."""
        for record in read_journal(self._config.run_dir, self.tracker.logged_step):
            self._log_record(record)

    def _log_record(self, record: Record) -> None:
        self.tracker.log_step(record.step, record.time, record.metrics)
        if "valid_loss" in record.metrics:
            warning = diagnose(record.metrics, record.step, self._config)
            self.tracker.log_warnings("training", [warning] if warning else [])

    def on_event(self, event: Event) -> None:
        self._show(event)
        match event:
            case Record():
                self._log_record(event)
            case Started():
                precision, workers = event.plan["precision"], len(event.plan["workers"])
                self.tracker.log_tags({"precision": precision, "device": event.device, "workers": workers})
                self.tracker.log_json("plan.json", event.plan)
                for warning in event.plan["warnings"]:
                    log.warning("%s", warning)
            case Artifact():
                self.tracker.log_file(event.location, storage.parent(event.location).rpartition("/")[2])
            case Samples() if self._logs_samples:
                self.tracker.log_json(f"samples/step-{event.step:08d}.json", event.translations)
            case Notice():
                log.warning("%s", event.text)
