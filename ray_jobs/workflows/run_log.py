"""What a training tells MLflow."""

import logging
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from m2scale import storage
from m2scale.artifacts.checkpoint import may_change_on_resume
from m2scale.config import Config, schema
from m2scale.config.schema import flatten
from m2scale.data.prepared import Manifest, settings_digest
from m2scale.training.events import Artifact, Event, Notice, Record, Samples, Started
from m2scale.training.journal import clear_journal, read_journal

if TYPE_CHECKING:
    from m2scale.tracking.tracker import Tracker

log = logging.getLogger(__name__)


class RunLog:
    def __init__(
        self,
        config: Config,
        resuming: bool,
        open_run: Callable[[schema.Tracking, str, bool], "Tracker"],
        show: Callable[[Event], None],
    ) -> None:
        self._config, self._resuming, self._open_run, self._show = config, resuming, open_run, show
        self._settings = {key: value for key, value in config.flat().items() if key != "tracking.uri"}
        self._fixed = {key: value for key, value in self._settings.items() if not may_change_on_resume(key)}

    @cached_property
    def tracker(self) -> "Tracker":
        """The MLflow run, opened at its first use."""
        identity = storage.digest(f"{self._fixed} {settings_digest(self._config)}".encode())
        tracker = self._open_run(self._config.tracking, identity, self._resuming)
        if not self._resuming:
            clear_journal(self._config.run_dir)
        return tracker

    @property
    def address(self) -> tuple[str, str]:
        return self.tracker.uri, self.tracker.run_id

    def begin(self, manifest: Manifest, report: dict[str, Any]) -> None:
        settings = self._settings
        if self._config.train.init_from:  # its vocabularies are kept, whatever the config says
            settings = settings | {"vocab.size": max(manifest.vocabulary_sizes.values())}
        changeable = {key: value for key, value in settings.items() if key not in self._fixed}
        self.tracker.log_settings(self._fixed, changeable)
        self._log_datasets(manifest)
        self.tracker.log_json(f"config/{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}.json", settings)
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
                shards = [each.model_dump_json() for view in views.values() for each in view if each.corpus == number]
                files = corpus.locations
                name, digest = " ".join(map(storage.file_name, files)), storage.digest("".join(shards).encode())
                self.tracker.log_dataset(name, digest, context, storage.absolute(files[0], data.root))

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
            self.tracker.log_step(record.step, record.time, record.metrics)

    def on_event(self, event: Event) -> None:
        self._show(event)
        match event:
            case Record():
                self.tracker.log_step(event.step, event.time, event.metrics)
            case Started():
                precision, workers = event.plan["precision"], len(event.plan["workers"])
                self.tracker.log_settings({}, {"precision": precision, "device": event.device, "workers": workers})
                self.tracker.log_json("plan.json", event.plan)
                for warning in event.plan["warnings"]:
                    log.warning("%s", warning)
            case Artifact():
                self.tracker.log_file(event.location, storage.parent(event.location).rpartition("/")[2])
            case Samples():
                self.tracker.log_json(f"samples/step-{event.step:08d}.json", event.translations)
            case Notice():
                log.warning("%s", event.text)
