"""The rules that choose the size, schedule and sampling that a config leaves out. docs/automatic.md explains them."""

import math
from statistics import fmean, median
from typing import Any, NamedTuple

from m2scale.config import Config, schema
from m2scale.config.automatic import with_choices
from m2scale.data.prepared import Manifest
from m2scale.parallel.plan import Plan
from m2scale.tasks.choice import build_tasks
from m2scale.tasks.task import Task


class _Tier(NamedTuple):
    least_tokens: int  # in the mean direction
    model: dict[str, Any]
    width: int
    step_tokens: int  # for each task
    learning_rate: float
    most_languages: float = math.inf  # on one worker, so that their weights and moments stay near 12 GB


# The first is the shape of recipes/short, the third the published one, and the last two Transformer base and big.
_TIERS = (
    _Tier(0, {"preset": "small", "feed_forward": 256, "encoder_layers": 1, "bridge.layers": 1}, 128, 640, 0.005),
    _Tier(2_000_000, {"preset": "small"}, 128, 2048, 0.004),
    _Tier(10_000_000, {"preset": "base"}, 256, 4096, 0.002),
    _Tier(100_000_000, {"preset": "base", "width": 512, "feed_forward": 2048}, 512, 16_384, 0.001, 12),
    _Tier(500_000_000, {"preset": "big"}, 1024, 32_768, 0.0005, 3),
)
_WIDEST_ON_A_CPU = 128
_EPOCHS_TO_OUTGROW_A_TIER = 4  # of the next tier's least tokens; a shorter run learns more with the smaller model

_SMALLEST_BATCH, _LARGEST_BATCH = 640, 8192
_FEWEST_BATCHES = 4  # in a step, since each holds sentences of one length
_BATCHES_PER_WORKER = 2  # with one each, those that denoise would wait for the others

_EPOCHS = 12  # for a direction of the mean size
_MIN_EPOCHS, _MAX_EPOCHS = 2.5, 40  # well inside 1 to 60, since `init` only estimates the tokens
_MIN_STEPS, _MAX_WANTED_STEPS, _MAX_STEPS = 1000, 100_000, 300_000
_TEMPERATURES = (None, 5.0, 3.0, 2.0, 1.5, 1.2, 1.0)  # from equal shares for all tasks to shares by their rows
_EVEN_ENOUGH = 2  # a ratio between two directions' epochs that is not worth sampling for
_EPOCHS_WITHOUT_DROPOUT = 8

_ADAMW_RATE = 0.002  # the most that post-norm layers bear without Muon
_FINE_TUNING_RATE = 0.6  # of a new model's
_PATIENCE = 0.25  # of the steps, so that a plateau at the peak rate is not taken for the end
_FEWEST_PATIENT_VALIDATIONS = 5


def vocabulary_size(tokens: float, model_config: schema.Model) -> int:
    """For a mean direction of so many tokens. It grows with their square root, so that its pieces stay frequent."""
    groups = [len(group.languages) for group in model_config.groups.values() if "embedding" in group.share]
    return int(min(max(round(4 * math.sqrt(tokens * max(groups, default=1)), -3), 1000), 32_000))


def mean_tokens(config: Config, manifest: Manifest) -> float:
    """The target tokens of the mean direction."""
    tasks = _tasks_to_learn(config, build_tasks(manifest.coverage, config))
    return fmean(sum(s.tokens[task.columns[1]] + s.rows for s in manifest.train[task.view]) for task in tasks)


def choose_settings(config: Config, manifest: Manifest, has_gpu: bool) -> Config:
    """The config, with the settings that it leaves out chosen for this data and its workers."""
    if not (pending := config.automatic.pending):
        return config
    tokens = mean_tokens(config, manifest)
    tier = _tier(config, tokens, len(manifest.coverage.languages), has_gpu)
    config = with_choices(config, {f"model.{key}": value for key, value in tier.model.items()})
    config = with_choices(config, {"model.tie_output": True} | _batches(config, manifest, tier))

    epochs = _Epochs(config, manifest)
    if "tasks.temperature" in pending and config.tasks.monolingual == "none" and (temperature := epochs.temperature()):
        config = with_choices(config, {"tasks.temperature": temperature})
    enough = epochs.enough_steps(config.tasks.temperature, tokens)
    config = with_choices(config, {"train.steps": enough})
    if tier == _TIERS[0] and config.train.steps < _EPOCHS_WITHOUT_DROPOUT * median(
        epochs.steps(config.tasks.temperature)
    ):
        config = with_choices(config, {"model.dropout": 0.0})

    config = with_choices(config, _schedule(config, tier, "model.preset" in pending))
    if (config.data.valid and "train.steps" in pending) or (manifest.valid and not config.data.valid):
        config = _with_early_stopping(config, min(config.train.steps, enough))
    return config


def _tasks_to_learn(config: Config, tasks: list[Task]) -> list[Task]:
    """Those whose text sizes the run. Denoising and synthetic text often have more rows than are worth reading."""
    kinds = ("translation",) if config.tasks.monolingual == "none" else ("translation", "online")
    return [task for task in tasks if task.kind in kinds] or tasks


def _tier(config: Config, tokens: float, languages: int, has_gpu: bool) -> _Tier:
    """The largest that the text can train and the workers can afford. For a given model, none that is wider."""
    pending, train = config.automatic.pending, config.train
    widest = math.inf if "model.preset" in pending else config.model.width
    held = 1 + math.ceil((languages - 1) / config.cluster.workers)  # every worker has the hub

    def fits(tier: _Tier) -> bool:
        if tokens < tier.least_tokens or tier.width > widest or held > tier.most_languages:
            return False
        step_tokens = tier.step_tokens if "train.batch_tokens" in pending else train.batch_tokens
        read = math.inf if "train.steps" in pending else train.steps * step_tokens
        return has_gpu or (tier.width <= _WIDEST_ON_A_CPU and read >= _EPOCHS_TO_OUTGROW_A_TIER * tier.least_tokens)

    return [_TIERS[0], *filter(fits, _TIERS)][-1]


def _batches(config: Config, manifest: Manifest, tier: _Tier) -> dict[str, Any]:
    """Cuts each task's tokens of a step into enough batches for the workers, so that more of them change it little."""
    if "train.batch_tokens" not in config.automatic.pending:  # more of the user's batches would be another update
        return {}
    if "train.batches_per_step" not in config.automatic.pending:
        return {"train.batch_tokens": min(tier.step_tokens, _LARGEST_BATCH)}
    slots = len(Plan(config, manifest.coverage).schedule.slots)
    fewest = max(_FEWEST_BATCHES, _BATCHES_PER_WORKER * config.cluster.workers)
    each = math.ceil(max(fewest / slots, tier.step_tokens / _LARGEST_BATCH))
    batch = {"train.batch_tokens": max(_SMALLEST_BATCH, tier.step_tokens // each)}
    return batch | ({"train.batches_per_step": each * slots} if each > 1 else {})


class _Epochs:
    """How sampling and steps decide each direction's epochs. The corpora's weights are left to apply on top."""

    def __init__(self, config: Config, manifest: Manifest) -> None:
        corpora = [corpus.model_copy(update={"weight": 1.0}) for corpus in config.data.train]
        self._config = config.model_copy(update={"data": config.data.model_copy(update={"train": corpora})})
        self._manifest, self._plans = manifest, dict[float | None, Plan]()

    def steps(self, temperature: float | None) -> list[float]:
        """For each direction, the steps of one epoch."""
        plan = self._plan(temperature)
        return [
            self._config.train.steps / plan.epochs(task) for task in _tasks_to_learn(plan.config, plan.schedule.tasks)
        ]

    def temperature(self) -> float | None:
        """The highest that overfits no direction, since it gives the small corpora the most batches."""
        most_steps = math.inf if "train.steps" in self._config.automatic.pending else self._config.train.steps
        spreads = {}
        for temperature in _TEMPERATURES:
            shortest, longest = min(steps := self.steps(temperature)), max(steps)
            spreads[temperature] = longest / shortest
            needed = min(most_steps, max(_MIN_STEPS, _MIN_EPOCHS * longest))
            # While a large corpus is left unread, its new rows are worth more than a small one's repeats.
            most_epochs = _EPOCHS if needed < longest else _MAX_EPOCHS
            if needed <= most_epochs * shortest or spreads[temperature] <= _EVEN_ENOUGH:
                return temperature
        return min(spreads, key=spreads.__getitem__)

    def enough_steps(self, temperature: float | None, tokens: float) -> int:
        """For a mean direction of so many tokens, within the steps that keep every direction's epochs in range."""
        schedule, steps = self._plan(temperature).schedule, self.steps(temperature)
        step_tokens = self._config.train.batch_tokens * len(schedule.slots) / len(schedule.tasks)
        wanted = min(_EPOCHS * tokens / step_tokens, _MAX_WANTED_STEPS, _MAX_EPOCHS * min(steps))
        return int(round(min(max(wanted, _MIN_EPOCHS * max(steps), _MIN_STEPS), _MAX_STEPS), -2))

    def _plan(self, temperature: float | None) -> Plan:
        if temperature not in self._plans:
            tasks = self._config.tasks.model_copy(update={"temperature": temperature})
            config = self._config.model_copy(update={"tasks": tasks})
            self._plans[temperature] = Plan(config, self._manifest.coverage, self._manifest)
        return self._plans[temperature]


def _schedule(config: Config, tier: _Tier, has_tiers_model: bool) -> dict[str, Any]:
    train, small = config.train, _TIERS[1]
    # A step moves a layer's output in proportion to its width.
    rate = tier.learning_rate if has_tiers_model else small.learning_rate * min(1, small.width / config.model.width)
    if train.init_from and train.keep_languages and not config.model.pack:
        rate *= _FINE_TUNING_RATE
    warmup = min(max(train.steps // 20, 80), train.steps // 5, 2000)
    if train.optimizer == "adamw":
        rate, warmup = min(rate, _ADAMW_RATE), min(max(train.steps // 10, 400), train.steps // 3, 4000)
    schedule: dict[str, Any] = {"train.learning_rate": float(f"{rate:.2g}"), "train.warmup_steps": warmup}
    # A warm-up's length also sets the inverse square root's decay, so a config that gives it has its schedule.
    return schedule | ({"train.schedule": "linear"} if "train.warmup_steps" in config.automatic.pending else {})


def _with_early_stopping(config: Config, steps: int) -> Config:
    """Validates about 20 times in these steps, and stops after a good part of them has brought no better score."""
    config = with_choices(config, {"train.checkpoint_every": min(max(round(steps // 20, -2), 100), 1000)})
    interval = config.train.validate_every or config.train.checkpoint_every
    patience = max(_FEWEST_PATIENT_VALIDATIONS, math.ceil(_PATIENCE * steps / interval))
    return with_choices(config, {"train.patience": patience})
