"""What every workflow does first and last: take the lock, open the MLflow run, and set its status."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from m2scale import storage
from m2scale.artifacts.card import write_card
from m2scale.artifacts.checkpoint import Checkpoints
from m2scale.artifacts.model_folder import ModelFolder
from m2scale.config import Config, schema
from m2scale.errors import RunError, UserError
from m2scale.storage.lease import LOCK, Lease
from m2scale.storage.ownership import record, require_owned
from m2scale.tracking.address import RUN_FILE
from ray_jobs.runtime.origin import origin_tags
from ray_jobs.runtime.preflight import outputs_of, require_persistent, require_persistent_store
from ray_jobs.runtime.session import Session

if TYPE_CHECKING:
    from m2scale.tracking.tracker import Tracker


class Job:
    def __init__(self, lease: Lease, session: Session, cleanup: ExitStack) -> None:
        self.lease, self.session, self._cleanup = lease, session, cleanup
        self._staging = cleanup.enter_context(TemporaryDirectory(prefix="m2scale-"))  # outlasts the uploads

    def open_run(self, settings: schema.Tracking, identity: str = "", resuming: bool = True) -> "Tracker":
        """Open the MLflow run. Call it late, so that a mistake in the config leaves no run behind."""
        require_persistent_store(settings)
        from m2scale.tracking.tracker import Tracker  # slow to import

        tracker = Tracker(self.lease.folder, settings, identity, resuming)
        self._cleanup.push(lambda kind, error, trace: tracker.close(_status(error)))
        tracker.log_tags(settings.tags | origin_tags())
        return tracker

    def log_model(self, tracker: "Tracker", location: str, metrics: Mapping[str, float] | None = None) -> None:
        """Log a model to MLflow, without any word list from which training sentences can be read."""
        model = ModelFolder(location)
        if languages := model.unfiltered_word_lists():
            model.copy_to(location := storage.join(self._staging, "model"), drop_word_lists=languages)
            write_card(location, [model])
        tracker.log_model(location, metrics)

    def require_lock(self) -> None:
        if self.lease.lost:
            raise RunError(f"Another job took over {self.lease.folder} while this one was stalled, so it stopped.")


@contextmanager
def locked_job(folder: str, entries: Collection[str], cluster: schema.Cluster) -> Iterator[Job]:
    """A job that holds the lock of `folder`, in which it may replace the files and folders named in `entries`."""
    unrecorded = require_owned(folder, [LOCK, RUN_FILE, *entries])
    with Lease(folder) as lease, Session(cluster) as session, ExitStack() as cleanup:
        record(folder, unrecorded)
        job = Job(lease, session, cleanup)
        yield job
        job.require_lock()


@contextmanager
def run_dir_job(config: Config, *entries: str) -> Iterator[Job]:
    require_persistent(outputs_of(config))
    prepared = ("data/manifest.json", "data/report.json", "data/dropped.jsonl")
    with locked_job(config.run_dir, [*prepared, *entries], config.cluster) as job:
        yield job


def require_no_training_in(run_dir: str) -> None:
    """Refuse a run_dir with checkpoints, for a job that would replace RUN_DIR/model."""
    if Checkpoints(run_dir).steps():
        raise UserError(f"{run_dir} holds a training, whose model this job would replace. Choose a new run_dir.")


def _status(error: BaseException | None) -> str:
    if error is None:
        return "FINISHED"
    return "FAILED" if isinstance(error, Exception) else "KILLED"
