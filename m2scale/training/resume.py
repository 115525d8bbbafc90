"""Loads a worker's modules from a checkpoint, from a starting model, or from a related language."""

from m2scale.artifacts.base_model import module_digests, require_same_frozen, require_unchanged
from m2scale.artifacts.checkpoint import Checkpoints
from m2scale.artifacts.model_folder import ModelFolder, read_tensors
from m2scale.artifacts.run_config import starting_model
from m2scale.errors import DamagedFileError, UserError
from m2scale.model.keys import ModuleKey, key_of
from m2scale.model.new_pieces import with_new_pieces
from m2scale.model.specs import TOKEN_TABLES
from m2scale.parallel.engine import Tensors
from m2scale.training.events import Monitor, Notice
from m2scale.training.worker import Worker


def resume(worker: Worker, monitor: Monitor) -> None:
    """Load the newest checkpoint that is intact on every worker. A run with none starts from train.init_from."""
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
        for key in worker.own_modules:
            if key.pack:
                kind, module = worker.config.model.pack_kind, worker.network.modules[key]
                worker.load(key, worker.weights(key) | kind.initial_weights(key, module, base, worker.manifest), {})
            elif str(key) in base.index.modules:
                worker.load(key, base.weights(key), {})
            elif key.owner in worker.config.model.added:
                worker.load(key, _for_added_language(worker, key, base), {})
            elif key.owner in worker.config.addition.related:
                worker.load(key, _from_related_language(worker, key, base), {})


def _for_added_language(worker: Worker, key: ModuleKey, base: ModelFolder) -> Tensors:
    """A language that is added to an import starts as its relative, with its pieces spelt in that one's."""
    language, imported = key.owner, base.model_config.imported
    relative = worker.config.addition.related[language]
    assert imported is not None
    if key.kind != "embedding":
        is_alike = imported.added.get(relative) == worker.config.model.added[language]
        return base.weights(ModuleKey(key.kind, relative)) if is_alike else worker.weights(key)
    weights = base.weights(key_of(key.kind, relative, base.model_config))
    code = imported.languages[relative].before_target[-1]
    return with_new_pieces(weights, base.vocabulary(relative), worker.manifest.vocabulary(language), code)


def _from_related_language(worker: Worker, key: ModuleKey, base: ModelFolder) -> Tensors:
    """The related language's weights. Of its vocabulary, only the pieces that both languages have carry over."""
    relative, weights = worker.config.addition.related[key.owner], worker.weights(key)
    related_ids = {piece: token for token, piece in enumerate(base.vocabulary(relative).spellings)}
    pieces = worker.manifest.vocabulary(key.owner).spellings
    shared = [token for token, piece in enumerate(pieces) if piece in related_ids]
    for name, tensor in base.weights(key_of(key.kind, relative, base.model_config)).items():
        if name in TOKEN_TABLES:
            weights[name][shared] = tensor[[related_ids[pieces[token]] for token in shared]]
        elif name in weights and not name.startswith("adapter"):
            weights[name] = tensor
    return weights


def _try_loading(worker: Worker, checkpoints: Checkpoints, step: int, base: ModelFolder | None) -> str:
    """Load this worker's modules from the checkpoint. Returns what is damaged, or an empty string."""
    folder = checkpoints.folder(step)
    try:
        checkpoint = checkpoints.read(step)
        checkpoint.require_compatible(worker.config)
        checkpoint.require_same_data(worker.config, worker.manifest)
        if base and checkpoint.base is not None:
            require_unchanged(base, checkpoint.base)
        elif base:
            frozen = set(worker.network.modules) - worker.plan.trained
            require_same_frozen(base, frozen, folder, checkpoint.modules)
        for key in worker.own_modules:
            state = checkpoint.optimizers.get(str(key))
            weights = read_tensors(folder, checkpoint.modules[str(key)])
            worker.load(key, weights, read_tensors(folder, state) if state else {})
    except DamagedFileError as error:
        return str(error)
    worker.progress = checkpoint.progress
    return ""
