"""From a config to its tasks. A transform or a term is named here, and nowhere else outside its own file."""

from dataclasses import replace
from fnmatch import fnmatchcase

from m2scale.config import Config, schema
from m2scale.errors import UserError, suggestion
from m2scale.languages.coverage import Coverage
from m2scale.languages.direction import Direction
from m2scale.model.decoders.kinds import is_distilled
from m2scale.model.keys import ModuleKey, all_modules, encoding_modules, translating_modules
from m2scale.tasks.task import Mirror, Needs, Task, Term, Transform
from m2scale.tasks.terms.adversarial import Adversarial
from m2scale.tasks.terms.alignment import PlaceAlignment, TokenAlignment
from m2scale.tasks.terms.consistency import Consistency
from m2scale.tasks.terms.distillation import Distillation
from m2scale.tasks.terms.online import OnlineBacktranslation
from m2scale.tasks.terms.prefixes import Prefixes
from m2scale.tasks.terms.stability import Stability
from m2scale.tasks.transforms.noise import Noise
from m2scale.tasks.transforms.seeds import Seeds
from m2scale.tasks.transforms.stand_ins import StandIns
from m2scale.tasks.transforms.tag import DomainTag, SyntheticTag
from m2scale.tasks.transforms.typos import SplitPieces, Typos

_STABILITY_TYPOS = 0.2  # of the words in the noisy copy


def build_tasks(coverage: Coverage, config: Config) -> list[Task]:
    bare = [Task(*pair) for pair in coverage.directions]
    bare += [Task(code, code, "denoising", config.loss.denoising) for code in coverage.denoised]
    bare += [Task(*pair, "synthetic", config.loss.synthetic) for pair in coverage.synthetic]
    if config.tasks.online != "none":
        bare += [Task(*pair, "online", config.loss.synthetic) for pair in coverage.zero_shot_directions()]
    if is_distilled(config.model.pack):  # it needs no references, so it can practise on every source's word order
        sources, targets = coverage.denoised, {pair.target for pair in coverage.directions}
        unseen = [pair for pair in coverage.zero_shot_directions() if pair.source in sources and pair.target in targets]
        bare += [Task(*pair, "distilled", config.loss.synthetic) for pair in unseen]
    modules = all_modules(coverage.languages, config.model)
    frozen = _frozen_modules(config.train.freeze, modules) | {
        key for key in modules if config.model.pack and not key.pack
    }
    tasks = [replace(task, transforms=_transforms(task, config), terms=_terms(task, coverage, config)) for task in bare]
    tasks = [with_modules(task, config.model, frozen) for task in tasks]
    if not any(task.trained for task in tasks):
        raise UserError("train.freeze leaves nothing to train.")
    return [task for task in tasks if task.trained]


def _transforms(task: Task, config: Config) -> tuple[Transform, ...]:
    transforms: list[Transform] = []
    if task.kind in ("translation", "synthetic"):
        shares = {StandIns: config.tasks.stand_ins, Typos: config.tasks.typos, SplitPieces: config.tasks.split_pieces}
        transforms += [kind(share) for kind, share in shares.items() if share]
    if task.kind == "translation" and config.loss.stability:
        transforms.append(Typos(_STABILITY_TYPOS, side=Stability.name))
    if task.kind == "denoising" and config.tasks.denoise == "dae":
        transforms.append(Noise(config.tasks.noise))
    if task.kind in ("translation", "synthetic") and any(corpus.domain for corpus in config.data.train):
        tags = (config.domain_tags.index(each.domain) if each.domain else None for each in config.data.train)
        transforms.append(DomainTag(tuple(tags)))
    if task.kind == "synthetic" and config.tasks.tag_synthetic:
        transforms.append(SyntheticTag())
    if config.model.pack and config.model.pack.is_decoder:
        transforms.append(Seeds())
    return tuple(transforms)


def _terms(task: Task, coverage: Coverage, config: Config) -> tuple[Term, ...]:
    terms: list[Term] = []
    hubs, pack = [code for code in (task.source, task.target) if code in coverage.hubs], config.model.pack
    aligns = config.loss.alignment and config.model.bridge.kind == "tab" and not (pack and pack.is_decoder)
    if task.kind == "translation" and aligns and len(hubs) == 1:
        if config.model.bridge.fixed_length:
            terms.append(PlaceAlignment(config.loss.alignment, hubs[0]))
        elif task.target in hubs:  # the other way would need a second backward pass through the target's encoder
            terms.append(TokenAlignment(config.loss.alignment, hubs[0]))
    if task.kind == "translation" and config.loss.consistency:
        terms.append(Consistency(config.loss.consistency))
    if task.kind == "translation" and config.loss.stability:
        terms.append(Stability(config.loss.stability))
    if task.kind == "translation" and config.tasks.adversarial:
        terms.append(Adversarial(config.tasks.adversarial))
    if task.kind == "online":
        way = coverage.pivot(task.target, task.source) if config.tasks.online == "hub" else None
        terms.append(OnlineBacktranslation((task.target, *(way[:1] if way else ()), task.source)))
    if task.kind in ("translation", "distilled") and is_distilled(pack):
        terms.append(Distillation())
    if pack and pack.kind == "simultaneous":
        terms.append(Prefixes())
    return tuple(terms)


def with_modules(task: Task, shape: schema.Model, frozen: set[ModuleKey]) -> Task:
    """The task, with what follows from its terms."""
    needs = Needs.together(term.needs(Direction(task.source, task.target), shape) for term in task.terms)
    learning, running = {*translating_modules(task.source, task.target, shape), *needs.trains}, set(needs.runs)
    if needs.mirror:
        (learning if needs.mirror == Mirror.LEARNING else running).update(encoding_modules(task.target, shape))
    return replace(task, needs=needs, modules=frozenset(learning | running), trained=frozenset(learning - frozen))


def _frozen_modules(patterns: list[str], modules: list[ModuleKey]) -> set[ModuleKey]:
    frozen: set[ModuleKey] = set()
    for pattern in patterns:
        matches = {key for key in modules if fnmatchcase(str(key), pattern)}
        if not matches:
            raise UserError(f"train.freeze: '{pattern}' matches no module. {suggestion(pattern, map(str, modules))}")
        frozen |= matches
    return frozen
