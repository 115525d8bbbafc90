"""From a config to its tasks. A transform or a term is named here, and nowhere else outside its own file."""

from dataclasses import replace
from fnmatch import fnmatchcase

from m2scale.config import Config, schema
from m2scale.config.imported import Imported
from m2scale.errors import UserError, suggestion
from m2scale.languages.coverage import Coverage
from m2scale.languages.direction import Direction
from m2scale.model.keys import (
    CLASSIFIER,
    ModuleKey,
    all_modules,
    encoding_modules,
    key_of,
    translating_modules,
    with_changed_stacks,
)
from m2scale.tasks.task import Needs, TargetEncoding, Task, Term, Transform
from m2scale.tasks.terms.adversarial import Adversarial
from m2scale.tasks.terms.alignment import PositionAlignment, TokenAlignment
from m2scale.tasks.terms.classifiers import Critic, Discriminator
from m2scale.tasks.terms.consistency import Consistency
from m2scale.tasks.terms.dual import Dual
from m2scale.tasks.terms.online import OnlineBacktranslation
from m2scale.tasks.terms.stability import Stability
from m2scale.tasks.transforms.noise import Noise
from m2scale.tasks.transforms.seeds import Repeat
from m2scale.tasks.transforms.stand_ins import StandIns
from m2scale.tasks.transforms.tag import DomainTag, SyntheticTag
from m2scale.tasks.transforms.typos import SplitPieces, Typos

_STABILITY_TYPOS = 0.2  # of the words in the noisy copy


def build_tasks(coverage: Coverage, config: Config) -> list[Task]:
    tasks = [
        replace(task, transforms=_transforms(task, coverage, config), terms=_terms(task, coverage, config))
        for task in _bare_tasks(coverage, config)
    ]
    if imported := config.model.imported:
        _require_directions(tasks, imported)
    tasks = config.model.pack_kind.tasks(tasks, coverage, config)
    modules = all_modules([*coverage.languages, *(task.target for task in tasks)], config.model)
    frozen = _frozen_modules(config.train.freeze, modules) | {k for k in modules if config.model.pack and not k.pack}
    tasks = [with_modules(task, config.model, frozen) for task in tasks]
    if not (tasks := [task for task in tasks if any(key.kind != CLASSIFIER for key in task.trained)]):
        raise UserError("train.freeze leaves nothing to train.")
    return tasks


def _require_directions(tasks: list[Task], imported: Imported) -> None:
    for task in tasks:
        if not imported.translates(task.source, task.target):
            raise UserError(
                f"The imported model does not translate {task.source}:{task.target}. "
                "List the directions to train in tasks.directions, and leave tasks.denoise out."
            )


def _bare_tasks(coverage: Coverage, config: Config) -> list[Task]:
    online = coverage.zero_shot_directions() if config.tasks.online != "none" else []
    if config.tasks.monolingual != "none":
        online += [each for pair in coverage.hub_pairs() for each in (pair, pair.reverse)]
    tasks = [Task(*pair) for pair in coverage.directions]
    tasks += [Task(code, code, "denoising", config.loss.denoising) for code in coverage.denoised]
    tasks += [Task(*pair, "synthetic", config.loss.synthetic) for pair in coverage.synthetic]
    return tasks + [Task(*pair, "online", config.loss.synthetic) for pair in online]


def _transforms(task: Task, coverage: Coverage, config: Config) -> tuple[Transform, ...]:
    transforms: list[Transform] = []
    if task.kind in ("translation", "synthetic"):
        shares = {StandIns: config.tasks.stand_ins, Typos: config.tasks.typos, SplitPieces: config.tasks.split_pieces}
        transforms += [kind(share) for kind, share in shares.items() if share]
    if task.kind == "translation" and config.loss.stability:
        transforms.append(Typos(_STABILITY_TYPOS, extra=Stability.name))
    if task.kind == "denoising" and config.tasks.denoise == "dae":
        transforms.append(Noise(config.tasks.noise))
    if task.kind in ("translation", "synthetic") and any(corpus.domain for corpus in config.data.train):
        tags = (config.domain_tags.index(each.domain) if each.domain else None for each in config.data.train)
        transforms.append(DomainTag(tuple(tags)))
    if task.kind == "synthetic" and config.tasks.tag_synthetic:
        transforms.append(SyntheticTag())
    if _monolingual_method(task, coverage, config) in ("dual", "autoencoder"):
        transforms.append(Repeat(Dual.block_rows))
    return tuple(transforms)


def _monolingual_method(task: Task, coverage: Coverage, config: Config) -> str | None:
    has_hub = task.source in coverage.hubs or task.target in coverage.hubs
    return config.tasks.monolingual if task.kind == "online" and has_hub else None


def _terms(task: Task, coverage: Coverage, config: Config) -> tuple[Term, ...]:
    terms: list[Term] = []
    pack, method = config.model.pack, _monolingual_method(task, coverage, config)
    if task.kind == "translation" or method == "unsupervised":
        terms += _alignment(task, coverage, config)
    if task.kind == "translation" and config.loss.consistency:
        terms.append(Consistency(config.loss.consistency))
    if task.kind == "translation" and config.loss.stability:
        terms.append(Stability(config.loss.stability))
    if task.kind == "translation" and config.tasks.adversarial:
        terms.append(Adversarial(config.tasks.adversarial))
    if method in ("dual", "autoencoder"):
        terms.append(Dual(with_language_model=method == "dual"))
    elif task.kind == "online":
        pivots = coverage.pivot(task.target, task.source) if config.tasks.online == "hub" and not method else None
        route = task.target, *(pivots[:1] if pivots else ()), task.source
        terms.append(OnlineBacktranslation(route, config.tasks.lexicon_batches if method == "unsupervised" else 0))
    if method == "unsupervised" and task.target in coverage.hubs and config.loss.critic:
        terms.append(Critic(config.loss.critic))
    group = key_of("decoder", task.target, config.model)
    if config.model.representor and len(group.languages(config.model)) > 1 and config.loss.discriminator and not pack:
        terms.append(Discriminator(config.loss.discriminator))
    return tuple(terms)


def _alignment(task: Task, coverage: Coverage, config: Config) -> list[Term]:
    weight = config.loss.alignment
    hubs = [code for code in (task.source, task.target) if code in coverage.hubs]
    imported = config.model.imported
    is_added = imported and task.source in imported.added and imported.translates(task.target, task.target)
    if not (weight and (config.model.bridge.kind == "tab" or is_added) and len(hubs) == 1):
        return []
    if config.model.bridge.fixed_length:
        return [PositionAlignment(weight, hubs[0])]
    # The other way would need a second backward pass through the target's encoder.
    return [TokenAlignment(weight, hubs[0])] if task.target in hubs else []


def with_modules(task: Task, model_config: schema.Model, frozen: set[ModuleKey]) -> Task:
    """The task with its `needs`, `modules` and `trained` filled in from its terms."""
    direction = Direction(task.source, task.target)
    needs = sum((term.needs(direction, model_config) for term in task.terms), Needs())
    trained, only_run = {*translating_modules(task.source, task.target, model_config), *needs.trains}, set(needs.runs)
    if needs.target_encoding:
        modules = trained if needs.target_encoding == TargetEncoding.LEARNING else only_run
        modules.update(encoding_modules(task.target, model_config))
    trained, only_run = (with_changed_stacks(keys, model_config) for keys in (trained, only_run))
    return replace(task, needs=needs, modules=frozenset(trained | only_run), trained=frozenset(trained - frozen))


def _frozen_modules(patterns: list[str], modules: list[ModuleKey]) -> set[ModuleKey]:
    frozen: set[ModuleKey] = set()
    for pattern in patterns:
        matches = {key for key in modules if fnmatchcase(str(key), pattern)}
        if not matches:
            raise UserError(f"train.freeze: '{pattern}' matches no module. {suggestion(pattern, map(str, modules))}")
        frozen |= matches
    return frozen
