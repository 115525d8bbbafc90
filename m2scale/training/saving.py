"""The workers write a checkpoint or a model together, and each reads back only its own modules."""

from m2scale import storage
from m2scale.checkpoint import Checkpoint, Checkpoints, settings_of
from m2scale.errors import DamagedFileError, UserError
from m2scale.model_folder import ModelFolder, ModelIndex, read_tensors, write_tensors
from m2scale.stored_file import StoredFile
from m2scale.tasks import ModuleKey
from m2scale.training.events import Monitor, Notice
from m2scale.training.worker import Worker

Files = dict[str, StoredFile]


def _is_writer(worker: Worker, key: ModuleKey) -> bool:
    return worker.placement.holders[key][0] == worker.team.rank


def _from_all_workers(worker: Worker, own: Files) -> Files:
    return dict(sorted(item for files in worker.team.gather(own) for item in files.items()))


def _write_weights(worker: Worker, folder: str) -> Files:
    files = {}
    for key in worker.network.modules:
        weights = worker.weights(key)  # on every holder, since ZeRO gathers its partitions here
        if _is_writer(worker, key):
            vocabulary = worker.manifest.vocabularies[key.language].digest if key.language else ""
            files[str(key)] = write_tensors(folder, f"modules/{key}", weights, vocabulary)
    return _from_all_workers(worker, files)


def _inherited_limit(worker: Worker) -> int:
    base = worker.config.train.init_from
    return ModelFolder(base).index.max_tokens if base else 0


def save_model(worker: Worker) -> None:
    folder, manifest = storage.join(worker.config.run_dir, "model"), worker.manifest
    own = {
        key.language: StoredFile.write(
            folder, f"vocab/{key.language}", ".model", manifest.vocabulary(key.language).model
        )
        for key in worker.network.modules
        if key.kind == "embedding" and _is_writer(worker, key)
    }
    index = ModelIndex(
        shape=worker.config.model,
        coverage=manifest.coverage,
        max_tokens=max(manifest.longest_row, _inherited_limit(worker)),
        step=worker.progress.step,
        vocabularies=_from_all_workers(worker, own),
        modules=_write_weights(worker, folder),
    )
    if worker.team.rank == 0:
        index.publish(folder)


def save_checkpoint(worker: Worker) -> None:
    checkpoints = Checkpoints(worker.config.run_dir)
    folder, own = checkpoints.folder(worker.progress.step), {}
    for key, engine in worker.engines.items():
        state = engine.optimizer_state()
        if state and _is_writer(worker, key):
            own[str(key)] = write_tensors(folder, f"optimizer/{key}", state)
    checkpoint = Checkpoint(
        progress=worker.progress,
        settings=settings_of(worker.config),
        data=worker.manifest.fingerprints(),
        modules=_write_weights(worker, folder),
        optimizers=_from_all_workers(worker, own),
    )
    if worker.team.rank == 0:
        checkpoints.publish(checkpoint, worker.config.train.keep_checkpoints)


def resume(worker: Worker, monitor: Monitor) -> None:
    """Load the newest checkpoint that every worker finds whole. A run with none starts from train.init_from."""
    checkpoints = Checkpoints(worker.config.run_dir)
    steps, faults = checkpoints.steps(), []
    for step in steps:
        if found := [fault for fault in worker.team.gather(_try_loading(worker, checkpoints, step)) if fault]:
            faults.append(found[0])
            continue
        if faults and worker.team.rank == 0:
            monitor.report(Notice(f"{' '.join(faults)} Going on from the checkpoint of step {step}."))
            for damaged in steps[: len(faults)]:
                checkpoints.remove(damaged)
        return
    if faults:
        raise UserError(f"No checkpoint is whole. {faults[0]} Restore it, or delete the checkpoints to start again.")
    if worker.config.train.init_from:
        base = ModelFolder(worker.config.train.init_from)
        for key in worker.network.modules:
            if str(key) in base.index.modules:
                worker.load(key, base.weights(key), {})


def _try_loading(worker: Worker, checkpoints: Checkpoints, step: int) -> str:
    """What is wrong with this worker's part of the checkpoint, if anything."""
    folder = checkpoints.folder(step)
    try:
        checkpoint = checkpoints.read(step)
        checkpoint.require_fit(worker.config, worker.manifest)
        for key in worker.network.modules:
            state = checkpoint.optimizers.get(str(key))
            weights = read_tensors(folder, checkpoint.modules[str(key)])
            worker.load(key, weights, read_tensors(folder, state) if state else {})
    except DamagedFileError as error:
        return str(error)
    worker.progress = checkpoint.progress
    return ""
