"""The learning rate, and fp16's loss scale."""

from typing import Any

from m2scale.artifacts.checkpoint import Progress
from m2scale.config import schema

_LINEAR_DECAY_SHARE = 0.6


def learning_rate(step: int, train: schema.Train) -> float:
    """The learning rate of the update that completes `step`, counted from 1."""
    warmup = max(1, train.warmup_steps)
    if train.schedule == "inverse_sqrt":
        decay = (warmup / step) ** 0.5
    else:
        decay = (train.steps + 1 - step) / (_LINEAR_DECAY_SHARE * train.steps)
    return train.learning_rate * min(step / warmup, decay, 1.0)


def adapt_loss_scale(progress: Progress, overflowed: bool, fp16: dict[str, Any]) -> None:
    """Dynamic loss scaling for all engines: halve after an overflow, double after a window without one."""
    if fixed := fp16.get("loss_scale"):
        progress.loss_scale = fixed
    elif overflowed:
        progress.loss_scale, progress.steps_at_this_scale = max(1.0, progress.loss_scale / 2), 0
    elif progress.steps_at_this_scale + 1 >= fp16.get("loss_scale_window", 1000):
        progress.loss_scale, progress.steps_at_this_scale = progress.loss_scale * 2, 0
    else:
        progress.steps_at_this_scale += 1


def initial_loss_scale(fp16: dict[str, Any]) -> float:
    return fp16.get("loss_scale") or 2.0 ** fp16.get("initial_scale_power", 16)
