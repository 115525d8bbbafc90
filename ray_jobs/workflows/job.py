"""What every workflow does first and last: take the lock, open the MLflow run, and set its status."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from m2scale.config import Config, schema
from m2scale.errors import RunError
from m2scale.storage.lease import Lease
from ray_jobs.runtime.preflight import outputs_of, require_lasting, require_lasting_store
from ray_jobs.runtime.session import Session

if TYPE_CHECKING:
    from m2scale.tracking.tracker import Tracker


class Job:
    def __init__(self, lease: Lease, session: Session, cleanup: ExitStack) -> None:
        self.lease, self.session, self._cleanup = lease, session, cleanup

    def open_run(self, config: Config, identity: str = "", resuming: bool = True) -> "Tracker":
        """Call it as late as it can be, so that a mistake shows at once and leaves no run behind."""
        require_lasting_store(config)
        from m2scale.tracking.tracker import Tracker  # slow to import

        tracker = Tracker(config, identity, resuming)
        self._cleanup.push(lambda kind, error, trace: tracker.close(_status(error)))
        return tracker

    def require_lock(self) -> None:
        if self.lease.lost:
            raise RunError(f"Another job took over {self.lease.folder} while this one was stalled, so it stopped.")


@contextmanager
def locked_job(folder: str, cluster: schema.Cluster) -> Iterator[Job]:
    with Lease(folder) as lease, Session(cluster) as session, ExitStack() as cleanup:
        job = Job(lease, session, cleanup)
        yield job
        job.require_lock()


@contextmanager
def run_dir_job(config: Config) -> Iterator[Job]:
    require_lasting(outputs_of(config))
    with locked_job(config.run_dir, config.cluster) as job:
        yield job


def _status(error: BaseException | None) -> str:
    if error is None:
        return "FINISHED"
    return "FAILED" if isinstance(error, Exception) else "KILLED"
