"""The training loop. Every worker runs it, and they all take the same branches."""

import time
from contextlib import closing

import torch

from m2scale.artifacts.checkpoint import Progress
from m2scale.kernels.hardware import device_name
from m2scale.training.diagnosis import diagnose
from m2scale.training.events import Monitor, Notice, Record, Samples, Started
from m2scale.training.journal import write_journal
from m2scale.training.meter import Meter
from m2scale.training.metrics import training_metrics
from m2scale.training.profiling import profiling
from m2scale.training.resume import resume
from m2scale.training.save import finalize_model, save_checkpoint, save_model
from m2scale.training.validation import validate
from m2scale.training.worker import Worker


def train(worker: Worker, monitor: Monitor) -> Progress:
    """Train from the newest checkpoint, until the run is finished or asked to stop."""
    config, settings, comm = worker.config, worker.config.train, worker.comm
    resume(worker, monitor)
    progress, meter, journal = worker.progress, Meter(), []
    for fault in worker.kernel_faults:
        monitor.report(Notice(fault))
    if comm.rank == 0:
        summary = worker.plan.summary(worker.placement, worker.precision)
        monitor.report(Started(progress.step, summary, device_name(comm.device)))
    loader = worker.batches_from(progress.step)

    with profiling(config, progress.step, comm.rank, monitor) as mark_step, closing(loader):
        stopping = False
        while not (stopping or progress.is_finished(config)):
            worker.step(next(loader), meter)
            mark_step()
            step, last = progress.step, progress.step == settings.steps
            stopping = bool(comm.all_reduce(torch.tensor(monitor.stop_requested())))
            validating = last or step % (settings.validate_every or settings.checkpoint_every) == 0
            saving = last or stopping or step % settings.checkpoint_every == 0
            if not (validating or saving or step == 1 or step % settings.log_every == 0):
                continue

            metrics = training_metrics(worker, meter)
            progress.loss = metrics.get("loss", progress.loss)
            if validating:
                metrics |= _validate(worker, monitor)
            if comm.rank == 0:
                journal.append(Record(step=step, time=time.time(), metrics=metrics))
                monitor.report(journal[-1])
            if saving or progress.is_finished(config):
                if comm.rank == 0:
                    write_journal(config.run_dir, step, journal)
                save_checkpoint(worker)
                journal = []
            meter = Meter()
    if progress.is_finished(config):
        finalize_model(worker)
    return progress


def _validate(worker: Worker, monitor: Monitor) -> dict[str, float]:
    """Score the validation data, and save the model if it is the best so far."""
    metrics, samples = validate(worker)
    if samples and worker.comm.rank == 0:
        monitor.report(Samples(worker.progress.step, samples))
    if (warning := diagnose(metrics, worker.progress.step, worker.config)) and worker.comm.rank == 0:
        monitor.report(Notice(warning))
    if metrics and worker.progress.record_validation(metrics, worker.config.train.best_by):
        save_model(worker)
    return metrics
