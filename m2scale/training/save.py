"""Saves checkpoints and models. Each module is written by the first worker that holds it."""

import torch

from m2scale import storage
from m2scale.artifacts.base_model import require_unchanged
from m2scale.artifacts.checkpoint import Checkpoint, Checkpoints, settings_of
from m2scale.artifacts.inheritance import with_borrowed, with_other_languages, with_pack
from m2scale.artifacts.model_folder import ModelFolder, holds_step, read_tensors, write_tensors, write_vocabulary
from m2scale.artifacts.model_index import ModelIndex
from m2scale.artifacts.run_config import starting_model
from m2scale.data.word_list import without_unfiltered_list
from m2scale.errors import UserError
from m2scale.model.keys import CLASSIFIER, ModuleKey, key_of
from m2scale.parallel.engine import Tensors
from m2scale.storage.stored_file import StoredFile
from m2scale.training.worker import Worker

Files = dict[str, StoredFile]


def _is_writer(worker: Worker, key: ModuleKey) -> bool:
    return worker.placement.holders[key][0] == worker.comm.rank


def _write_weights(worker: Worker, folder: str, average: int = 1, for_model: bool = False) -> Files:
    files, vocabularies = {}, worker.manifest.vocabularies
    for key in worker.own_modules:
        is_in_model = bool(key.pack) if worker.config.model.pack else key.kind != CLASSIFIER
        if _is_writer(worker, key) and (is_in_model or not for_model):
            digests = [vocabularies[code].digest for code in key.languages(worker.config.model) if code in vocabularies]
            weights = _averaged(worker, key, average) if average > 1 else worker.weights(key)
            files[str(key)] = write_tensors(folder, f"modules/{key}", weights, " ".join(dict.fromkeys(digests)))
    return worker.comm.all_gather_dict(files)


def _averaged(worker: Worker, key: ModuleKey, count: int) -> Tensors:
    """The module's mean over the newest checkpoints. It is summed in fp64, so a frozen module stays exact."""
    checkpoints = Checkpoints(worker.config.run_dir)
    steps = checkpoints.steps()[:count]
    saved = [read_tensors(checkpoints.folder(step), checkpoints.read(step).modules[str(key)]) for step in steps]
    return {
        name: torch.stack([each[name] for each in saved]).double().mean(0).to(last) for name, last in saved[0].items()
    }


def _vocabulary_to_publish(worker: Worker, embedding: ModuleKey, language: str) -> bytes:
    """The vocabulary without any unfiltered word list. A frozen one is kept whole, so its output is unchanged."""
    model = worker.manifest.vocabulary(language).model
    return without_unfiltered_list(model) if embedding in worker.plan.trained else model


def save_model(worker: Worker, average: int = 1) -> None:
    config, manifest = worker.config, worker.manifest
    folder, base = storage.join(config.run_dir, "model"), starting_model(config) if config.train.init_from else None
    if base:
        require_unchanged(base, worker.base_digests or {})
    worker.comm.all_gather(None)  # the checkpoints to average are complete, and the model before is published
    vocabularies = {
        code: write_vocabulary(folder, code, _vocabulary_to_publish(worker, key, code))
        for key in worker.network.modules
        if key.kind == "embedding" and not key.is_overlay and _is_writer(worker, key)
        for code in key.languages(worker.config.model)
        if code in manifest.vocabularies and key == key_of(key.kind, code, config.model)
    }
    index = ModelIndex(
        method=worker.config.method,
        shape=config.model.model_copy(update={"domain_tags": config.domain_tags}),
        coverage=manifest.coverage,
        max_tokens=max(manifest.longest_row, base.index.max_tokens if base else 0),
        stand_ins=bool(worker.config.tasks.stand_ins),
        step=worker.progress.step,
        average=average,
        vocabularies=worker.comm.all_gather_dict(vocabularies),
        modules=_write_weights(worker, folder, average, for_model=True),
    )
    if worker.comm.rank == 0:
        if base and config.model.pack:
            index = with_pack(index, base, folder)
        elif base and config.train.keep_languages:
            index = with_other_languages(index, base, folder)
        elif base:
            index = with_borrowed(index, worker.plan.borrowed, base, folder)
        index.publish(folder)


def finalize_model(worker: Worker) -> None:
    """Leave the best, last or averaged weights in RUN_DIR/model. Averaging moves the best to RUN_DIR/best."""
    config, progress = worker.config, worker.progress
    model, best = (storage.join(config.run_dir, name) for name in ("model", "best"))
    if config.train.average > 1:
        if worker.comm.rank == 0 and holds_step(model, progress.best_step):
            ModelFolder(model).copy_to(best)
        save_model(worker, config.train.average)
    elif progress.model_step(config) == progress.step:
        save_model(worker)
    elif worker.comm.rank == 0 and not holds_step(model, progress.best_step):
        if not holds_step(best, progress.best_step):
            raise UserError(
                f"The best weights, of step {progress.best_step}, are no longer in {config.run_dir}. "
                "Raise train.steps to train on, or set train.average to 2 or more."
            )
        ModelFolder(best).copy_to(model)


def save_checkpoint(worker: Worker) -> None:
    checkpoints = Checkpoints(worker.config.run_dir)
    folder, optimizers = checkpoints.folder(worker.progress.step), {}
    for engine in worker.engines:
        for key, state in engine.optimizer_states().items():  # on every holder, since ZeRO gathers its parts here
            optimizers[str(key)] = write_tensors(folder, f"optimizer/{key}", state)
    checkpoint = Checkpoint(
        progress=worker.progress,
        settings=settings_of(worker.config),
        data=worker.manifest.fingerprints(),
        modules=_write_weights(worker, folder),
        optimizers=worker.comm.all_gather_dict(optimizers),
        base=worker.base_digests,
    )
    if worker.comm.rank == 0:
        checkpoints.publish(checkpoint, worker.config.train.keep_checkpoints)
