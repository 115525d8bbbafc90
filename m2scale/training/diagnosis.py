"""Tells the user that a run is failing, while there is time to act."""

from collections.abc import Mapping

from m2scale.config import Config
from m2scale.errors import listing

_GAIN = "valid_source_gain/"
_FIRST_STEP = 100  # a shorter run is only a trial of the setup
_MIN_GAIN = 0.15  # of the loss. Sound runs pass 0.3 early, and those that ignore their source stay near 0.


def diagnose(metrics: Mapping[str, float], step: int, config: Config) -> str | None:
    """A warning if the model ignores its source. The loss does not show that, since the decoder still gets fluent."""
    train = config.train
    if step < max(_FIRST_STEP, min(train.steps, 2 * train.warmup_steps)):
        return None
    gains = {name.removeprefix(_GAIN): gain for name, gain in metrics.items() if name.startswith(_GAIN)}
    ignoring = [name for name, gain in gains.items() if gain < _MIN_GAIN * metrics[f"valid_loss/{name}"]]
    if not ignoring:
        return None
    remedies = {
        "model.bridge.queries=tokens": bool(config.model.bridge.fixed_length),
        "train.optimizer=muon": train.optimizer != "muon",
        "a shorter train.warmup_steps": 2 * train.warmup_steps > train.steps,
        "more train.steps": True,
        "a lower train.learning_rate": True,
    }
    return (
        f"The model hardly uses its source in {listing(ignoring)}: its loss is almost as low with shuffled sources. "
        f"Check that the corpora are aligned, then try {', or '.join(name for name, fits in remedies.items() if fits)}."
    )
