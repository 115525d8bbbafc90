"""What a user should know before a training starts: how long it will take, and what looks wrong in its config."""

import logging
from dataclasses import dataclass

from m2scale.config import Config
from m2scale.cpu_info import cpu_has_fast_bf16
from m2scale.errors import listing
from m2scale.parallel.plan import Plan
from m2scale.parallel.presets import choose_precision, deepspeed_settings
from m2scale.parallel.timing import Hardware, search_seconds, step_seconds
from ray_jobs.runtime.gpus import may_have_gpus
from ray_jobs.runtime.session import Session
from ray_jobs.workflows.completion_stage import CompletionStage

log = logging.getLogger(__name__)

FEWEST_EPOCHS, MOST_EPOCHS = 1, 60


@dataclass(frozen=True)
class Forecast:
    seconds: float  # of both stages
    completion_seconds: float  # of the stage that completes the pairs
    assumptions: str
    warnings: list[str]

    @classmethod
    def of(cls, plan: Plan, stage: CompletionStage | None, hardware: Hardware, steps_done: int = 0) -> "Forecast":
        config, completion = plan.config, 0.0
        if stage:
            settings = config.complete_pairs
            training = stage.steps * step_seconds(stage.plan(plan.manifest), hardware)
            generating = search_seconds(plan, stage.sentences(plan.manifest), settings.beam, hardware)
            completion = settings.rounds * (training + generating)
        workers = f"{config.cluster.workers} workers, each" if config.cluster.workers > 1 else "one worker"
        uncounted = ["start-up", "preparing", "validation", *(["the network"] if config.cluster.workers > 1 else [])]
        uncounted += ["generating data for backtranslate.rounds"] if config.backtranslate.rounds else []
        assumptions = f"It assumes {workers} with {hardware}. It leaves out {', '.join(uncounted)} and checkpoints."
        first = (config.train.steps - steps_done) * step_seconds(plan, hardware)
        return cls(first + completion, completion, assumptions, [*_epoch_warnings(plan), *_validation_warnings(plan)])

    def __str__(self) -> str:
        stage = f", of which {duration(self.completion_seconds)} to complete the pairs" * bool(self.completion_seconds)
        return f"Estimated time: {duration(self.seconds)}{stage}. {self.assumptions}"

    def announce(self) -> None:
        log.info("%s", self)
        for warning in self.warnings:
            log.warning("%s", warning)


def worker_hardware(config: Config, has_gpu: bool, cores: int) -> Hardware:
    """A GPU is taken to have fast bf16, and a worker's CPU to be like this machine's."""
    precision = choose_precision(config, deepspeed_settings(config), has_gpu or cpu_has_fast_bf16())
    return Hardware(has_gpu, cores, precision)


def expected_hardware(config: Config) -> Hardware:
    """As far as the config and this machine tell, without asking a cluster."""
    cluster = config.cluster
    has_gpu = cluster.device == "cuda" or (cluster.device == "auto" and (cluster.accelerator_type or may_have_gpus()))
    return worker_hardware(config, bool(has_gpu), Session(cluster).cpus_per_worker)


def duration(seconds: float) -> str:
    """In the largest unit of which there are two, since an estimate is good for no more digits."""
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if (count := seconds / length) >= 2:
            return f"{count:.1f} {unit}" if count < 10 else f"{count:,.0f} {unit}"
    return f"{max(2, round(seconds))} seconds"


def _epoch_warnings(plan: Plan) -> list[str]:
    """Only of real pairs: denoising and synthetic text often have more rows than are worth reading."""
    if plan.manifest is None:
        return []
    epochs = {task.name: plan.epochs(task) for task in plan.schedule.tasks if task.kind == "translation"}
    few = [f"{name} ({count:.2g})" for name, count in epochs.items() if count < FEWEST_EPOCHS]
    many = [f"{name} ({count:,.0f})" for name, count in epochs.items() if count > MOST_EPOCHS]
    is_unbalanced = bool(epochs) and max(epochs.values()) > MOST_EPOCHS / FEWEST_EPOCHS * min(epochs.values())
    is_unbalanced &= "tasks.temperature" not in plan.config.automatic.left_out  # or else it suits the steps already
    balance = "Balance the corpora with tasks.temperature (1 samples them by size) or their weights." * is_unbalanced
    warnings = []
    if few:
        advice = balance or "Raise train.steps to use it all."
        warnings.append(f"Under one epoch leaves part of the text unread in {listing(few)}. {advice}")
    if many:
        advice = balance or "Lower train.steps, or set train.patience."
        warnings.append(f"Over {MOST_EPOCHS} epochs will probably overfit {listing(many)}. {advice}")
    return warnings


def _validation_warnings(plan: Plan) -> list[str]:
    if plan.config.data.valid or (plan.manifest.valid if plan.manifest else plan.config.data.hold_out):
        return []
    return [
        "There is no validation text, so the run cannot detect overfitting, keep its best checkpoint or choose routes. "
        "Add data.valid."
    ]
