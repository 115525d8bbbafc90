"""Checkpoints: each module's weights and optimizer state, whatever the placement. checkpoint.json is written last."""

import math
import re
from contextlib import suppress
from typing import Any, Self

from pydantic import BaseModel, ValidationError, model_validator

from m2scale import storage
from m2scale.config import Config
from m2scale.config.presets import ORIGINAL_LAYERS, UNRECORDED_METHOD
from m2scale.data.prepared import Manifest
from m2scale.errors import DamagedFileError, UserError, redact_all
from m2scale.storage.stored_file import StoredFile, remove_stored

FORMAT = 3
_INDEX = "checkpoint.json"

# These may differ when a run resumes. Of data and vocab, the prepared content is compared instead of the settings.
_CHANGEABLE_KEYS = re.compile(
    r"run_dir|model\.preset|(cluster|tracking|data|vocab|backtranslate|distil)\..*|train\.(init_from|steps|keep_languages"
    r"|micro_batch_tokens|precision|deterministic|log_every|checkpoint_every|keep_checkpoints|validate_every"
    r"|patience|average|max_skipped_steps|profile|route_sentences)|complete_pairs\..*"
)
PRESENT_ONLY_IF_SET = re.compile(
    r"model\.(groups|adapters)\.|model\.pack\.(name|decoder_layers)|vocab\.models\.|data\.clean\."
)
_IMPLIED_BY_FORMAT_1 = {
    "method": UNRECORDED_METHOD,
    "tasks.denoise_size": 1.0,
    **dict.fromkeys(("tasks.stand_ins", "tasks.typos", "tasks.split_pieces", "tasks.adversarial"), 0.0),
    "loss.stability": 0.0,
    "tasks.monolingual": "none",
    "model.representor": False,
    "train.optimizer": "adamw",
    "train.embedding_rate": 1.0,
}


def may_change_on_resume(key: str) -> bool:
    return bool(_CHANGEABLE_KEYS.fullmatch(key))


class Progress(BaseModel):
    """The training state besides the tensors."""

    step: int = 0
    loss: float | None = None
    best_loss: float | None = None
    best_bleu: float | None = None
    best_step: int | None = None
    validations_since_best: int = 0
    skipped_in_a_row: int = 0
    loss_scale: float = 1.0
    steps_at_this_scale: int = 0

    def record_validation(self, metrics: dict[str, float], best_by: str) -> bool:
        """Track the best validation so far. Returns whether it is this step's."""
        loss, bleu = metrics["valid_loss"], metrics.get("valid_bleu")
        if best_by == "bleu" and bleu is not None:
            better = self.best_bleu is None or bleu > self.best_bleu
        else:
            better = loss < (math.inf if self.best_loss is None else self.best_loss)
        if better:
            self.best_loss, self.best_bleu, self.best_step = loss, bleu, self.step
        self.validations_since_best = 0 if better else self.validations_since_best + 1
        return better

    def model_step(self, config: Config) -> int:
        """The step of a finished run's model: the best; or the last, when averaging or with no validation data."""
        return self.best_step if self.best_step and config.train.average == 1 else self.step

    def is_finished(self, config: Config) -> bool:
        patience = config.train.patience
        return self.step >= config.train.steps or bool(patience and self.validations_since_best >= patience)


class Checkpoint(BaseModel):
    format: int = FORMAT
    progress: Progress
    settings: dict[str, Any]
    data: dict[str, str]
    modules: dict[str, StoredFile]
    optimizers: dict[str, StoredFile]
    base: dict[str, str] | None = None  # the digest of each module of train.init_from; formats 1 and 2 have none

    @model_validator(mode="after")
    def _upgrade(self) -> Self:
        """Fills in what earlier formats implied: the original layers and, for format 1, its one method."""
        self.settings = {f"model.{key}": value for key, value in ORIGINAL_LAYERS.items()} | self.settings
        if self.format == 1:
            self.settings = _IMPLIED_BY_FORMAT_1 | self.settings
        return self

    def require_compatible(self, config: Config) -> None:
        now = settings_of(config)
        changed = [key for key in self.changed_settings(config) if not may_change_on_resume(key)]
        self._refuse(config, [f"{key} (was {self.settings.get(key)}, now {now.get(key)})" for key in changed])

    def require_same_data(self, config: Config, manifest: Manifest) -> None:
        if content := [key for key, value in manifest.fingerprints().items() if self.data[key] != value]:
            shaping = "vocab.", "data.clean.", "data.hold_out"
            causes = [key for key in self.changed_settings(config) if key.startswith(shaping)]
            self._refuse(config, [f"{', '.join(causes or content)} (the prepared data differs)"])

    def changed_settings(self, config: Config) -> list[str]:
        """The keys whose values differ. A key that only one side has is ignored, unless the user set it there."""
        before, now = self.settings, settings_of(config)
        keys = [key for key in now | before if (key in now and key in before) or PRESENT_ONLY_IF_SET.match(key)]
        return [key for key in keys if before.get(key) != now.get(key)]

    def _refuse(self, config: Config, details: list[str]) -> None:
        if details:
            raise UserError(
                f"The config no longer fits the checkpoint in {config.run_dir}: {'; '.join(details)}. "
                "Change it back, or choose a new run_dir."
            )


def settings_of(config: Config) -> dict[str, Any]:
    weights = [corpus.weight for corpus in config.data.train]
    domains = [corpus.domain for corpus in config.data.train]
    return redact_all(config.flat()) | {"weights of data.train": weights, "domains of data.train": domains}


class Checkpoints:
    def __init__(self, run_dir: str) -> None:
        self._root = storage.join(run_dir, "checkpoints")

    def folder(self, step: int) -> str:
        return storage.join(self._root, f"step-{step:08d}")

    def _all_steps(self) -> list[int]:
        names = storage.names_in(self._root)
        return sorted((int(name[5:]) for name in names if re.fullmatch(r"step-\d{8,}", name)), reverse=True)

    def steps(self) -> list[int]:
        """The steps of the complete checkpoints, newest first."""
        return [step for step in self._all_steps() if storage.exists(storage.join(self.folder(step), _INDEX))]

    def read(self, step: int) -> Checkpoint:
        location = storage.join(self.folder(step), _INDEX)
        try:
            return Checkpoint.model_validate(storage.read_versioned(location, FORMAT))
        except ValidationError:
            raise DamagedFileError(f"{location} is damaged.") from None

    def newest(self) -> Checkpoint | None:
        """The newest checkpoint with a sound index. Workers check its other files as they load them."""
        for step in self.steps():
            with suppress(DamagedFileError):
                return self.read(step)
        return None

    def progress(self) -> Progress:
        """That of the newest checkpoint, or of a run that has not started."""
        return newest.progress if (newest := self.newest()) else Progress()

    def publish(self, checkpoint: Checkpoint, keep: int) -> None:
        """Complete the checkpoint, then delete all but the newest `keep`, and any that was left unfinished."""
        step = checkpoint.progress.step
        storage.write_bytes(storage.join(self.folder(step), _INDEX), checkpoint.model_dump_json(indent=1).encode())
        kept = self.steps()[:keep]
        for old in set(self._all_steps()) - set(kept):
            self.remove(old)

    def remove(self, step: int) -> None:
        folder, recorded = self.folder(step), []
        with suppress(DamagedFileError, FileNotFoundError):
            checkpoint = self.read(step)
            recorded = [*checkpoint.modules.values(), *checkpoint.optimizers.values()]
        for name in (_INDEX, *filter(storage.is_partial, storage.names_in(folder))):
            storage.remove(storage.join(folder, name))  # first, so that a half-deleted one is not complete
        for part in ("modules", "optimizer"):
            remove_stored(folder, part, recorded)
            storage.remove_if_empty(storage.join(folder, part))
        storage.remove_if_empty(folder)
