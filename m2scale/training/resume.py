"""Where a worker's weights start: in a checkpoint, in a model, or in a related language. It reads only its own."""

from m2scale.artifacts.base_model import module_digests, require_same_frozen, require_unchanged
from m2scale.artifacts.checkpoint import Checkpoints
from m2scale.artifacts.model_folder import ModelFolder, read_tensors
from m2scale.artifacts.run_config import starting_model
from m2scale.errors import DamagedFileError, UserError
from m2scale.model.keys import ModuleKey, key_of
from m2scale.model.specs import TOKEN_TABLES
from m2scale.parallel.engine import Tensors
from m2scale.training.events import Monitor, Notice
from m2scale.training.worker import Worker


def resume(worker: Worker, monitor: Monitor) -> None:
    """Load the newest checkpoint that every worker finds whole. A run with none starts from train.init_from."""
    checkpoints = Checkpoints(worker.config.run_dir)
    steps, faults = checkpoints.steps(), []
    base = starting_model(worker.config) if worker.config.train.init_from else None
    worker.base_digests = module_digests(base) if base else None
    for step in steps:
        if found := [fault for fault in worker.comm.all_gather(_try_loading(worker, checkpoints, step, base)) if fault]:
            faults.append(found[0])
            continue
        if faults and worker.comm.rank == 0:
            monitor.report(Notice(f"{' '.join(faults)} Going on from the checkpoint of step {step}."))
            for damaged in steps[: len(faults)]:
                checkpoints.remove(damaged)
        return
    if faults:
        raise UserError(f"No checkpoint is whole. {faults[0]} Restore it, or delete the checkpoints to start again.")
    if base:
        for key in worker.network.modules:
            if key.pack:
                kind, module = worker.config.model.pack_kind, worker.network.modules[key]
                worker.load(key, worker.weights(key) | kind.initial_weights(key, module, base, worker.manifest), {})
            elif str(key) in base.index.modules:
                worker.load(key, base.weights(key), {})
            elif key.owner in worker.config.addition.related:
                worker.load(key, _borrowed(worker, key, base), {})


def _borrowed(worker: Worker, key: ModuleKey, base: ModelFolder) -> Tensors:
    """The related language's weights. Of its vocabulary, only the pieces that both languages have carry over."""
    relative, weights = worker.config.addition.related[key.owner], worker.weights(key)
    theirs = {piece: token for token, piece in enumerate(base.vocabulary(relative).spellings)}
    ours = worker.manifest.vocabulary(key.owner).spellings
    shared = [token for token, piece in enumerate(ours) if piece in theirs]
    for name, tensor in base.weights(key_of(key.kind, relative, base.model_config)).items():
        if name in TOKEN_TABLES:
            weights[name][shared] = tensor[[theirs[ours[token]] for token in shared]]
        elif name in weights and not name.startswith("adapter"):
            weights[name] = tensor
    return weights


def _try_loading(worker: Worker, checkpoints: Checkpoints, step: int, base: ModelFolder | None) -> str:
    """What is wrong with this worker's part of the checkpoint, if anything."""
    folder = checkpoints.folder(step)
    try:
        checkpoint = checkpoints.read(step)
        checkpoint.require_compatible(worker.config)
        checkpoint.require_same_data(worker.config, worker.manifest)
        if base and checkpoint.base is not None:
            require_unchanged(base, checkpoint.base)
        elif base:
            require_same_frozen(
                base, set(worker.network.modules) - set(worker.plan.trained), folder, checkpoint.modules
            )
        for key in worker.network.modules:
            state = checkpoint.optimizers.get(str(key))
            weights = read_tensors(folder, checkpoint.modules[str(key)])
            worker.load(key, weights, read_tensors(folder, state) if state else {})
    except DamagedFileError as error:
        return str(error)
    worker.progress = checkpoint.progress
    return ""
