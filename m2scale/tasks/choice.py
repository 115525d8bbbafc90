"""From a config to its tasks. A transform or a term is named here, and nowhere else outside its own file."""

from dataclasses import replace
from fnmatch import fnmatchcase

from m2scale.config import Config, schema
from m2scale.config.pack import Pack
from m2scale.errors import UserError, suggestion
from m2scale.languages.coverage import Coverage
from m2scale.languages.direction import Direction
from m2scale.model.decoders.kinds import is_distilled
from m2scale.model.keys import CLASSIFIER, ModuleKey, all_modules, encoding_modules, key_of, translating_modules
from m2scale.tasks.task import Mirror, Needs, Task, Term, Transform
from m2scale.tasks.terms.adversarial import Adversarial
from m2scale.tasks.terms.alignment import PlaceAlignment, TokenAlignment
from m2scale.tasks.terms.classifiers import Critic, Discriminator
from m2scale.tasks.terms.consistency import Consistency
from m2scale.tasks.terms.distillation import Distillation
from m2scale.tasks.terms.dual import Dual
from m2scale.tasks.terms.online import OnlineBacktranslation
from m2scale.tasks.terms.prefixes import Prefixes
from m2scale.tasks.terms.reading import ReadersLoss, Reading
from m2scale.tasks.terms.recognition import Recognition
from m2scale.tasks.terms.stability import Stability
from m2scale.tasks.transforms.noise import Noise
from m2scale.tasks.transforms.pictures import DropPictures
from m2scale.tasks.transforms.seeds import Repeat, Seeds
from m2scale.tasks.transforms.stand_ins import StandIns
from m2scale.tasks.transforms.tag import DomainTag, SyntheticTag
from m2scale.tasks.transforms.typos import SplitPieces, Typos

_STABILITY_TYPOS = 0.2  # of the words in the noisy copy


def build_tasks(coverage: Coverage, config: Config) -> list[Task]:
    modules = all_modules([*coverage.languages, *_taught_languages(coverage, config.model.pack)], config.model)
    frozen = _frozen_modules(config.train.freeze, modules) | {
        key for key in modules if config.model.pack and not key.pack
    }
    tasks = [
        replace(task, transforms=_transforms(task, coverage, config), terms=_terms(task, coverage, config))
        for task in _bare_tasks(coverage, config)
    ]
    tasks = [with_modules(task, config.model, frozen) for task in tasks]
    if not (tasks := [task for task in tasks if any(key.kind != CLASSIFIER for key in task.trained)]):
        raise UserError("train.freeze leaves nothing to train.")
    return tasks


def _bare_tasks(coverage: Coverage, config: Config) -> list[Task]:
    pack, synthetic = config.model.pack, config.loss.synthetic
    online = coverage.zero_shot_directions() if config.tasks.online != "none" else []
    if config.tasks.monolingual != "none":
        online += [each for pair in coverage.hub_pairs() for each in (pair, pair.reverse)]
    tasks = [Task(*pair) for pair in coverage.directions]
    tasks += [Task(code, code, "denoising", config.loss.denoising) for code in coverage.denoised]
    tasks += [Task(*pair, "synthetic", synthetic) for pair in coverage.synthetic]
    tasks += [Task(*pair, "online", synthetic) for pair in online]
    if pack and pack.is_source:
        taught = _taught_languages(coverage, pack)
        return tasks + [Task(pack.name, code, "distilled", synthetic, transcript=pack.transcript) for code in taught]
    if is_distilled(pack):  # it needs no references, so it can practise on every source's word order
        sources, targets = coverage.denoised, {pair.target for pair in coverage.directions}
        unseen = [pair for pair in coverage.zero_shot_directions() if pair.source in sources and pair.target in targets]
        tasks += [Task(*pair, "distilled", synthetic) for pair in unseen]
    return tasks


def _taught_languages(coverage: Coverage, pack: Pack | None) -> list[str]:
    """Those that speech learns from the text model, since no corpus has them."""
    return sorted(set(pack.base_tokens) - set(coverage.languages)) if pack and pack.is_source and pack.distil else []


def _transforms(task: Task, coverage: Coverage, config: Config) -> tuple[Transform, ...]:
    transforms: list[Transform] = []
    pack = config.model.pack
    if pack and pack.is_source:
        return (Seeds(),) if pack.interactive else ()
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
    if pack and pack.reads_pictures and pack.kind != "imagination":
        transforms.append(DropPictures())
    if _monolingual_method(task, coverage, config) in ("dual", "autoencoder"):
        transforms.append(Repeat(Dual.block_rows))
    if pack and pack.is_decoder:
        transforms.append(Seeds())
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
        way = coverage.pivot(task.target, task.source) if config.tasks.online == "hub" and not method else None
        route = task.target, *(way[:1] if way else ()), task.source
        terms.append(OnlineBacktranslation(route, config.tasks.lexicon_batches if method == "unsupervised" else 0))
    if method == "unsupervised" and task.target in coverage.hubs and config.loss.critic:
        terms.append(Critic(config.loss.critic))
    group = key_of("decoder", task.target, config.model)
    if config.model.representor and len(group.languages(config.model)) > 1 and config.loss.discriminator and not pack:
        terms.append(Discriminator(config.loss.discriminator))
    return (*terms, *(_pack_terms(task, pack) if pack else ()))


def _alignment(task: Task, coverage: Coverage, config: Config) -> list[Term]:
    pack, weight = config.model.pack, config.loss.alignment
    hubs = [code for code in (task.source, task.target) if code in coverage.hubs]
    if pack and pack.is_source:  # it is drawn to the memory of whatever text goes with it
        return [TokenAlignment(weight, task.target)] if weight else []
    if not (weight and config.model.bridge.kind == "tab" and len(hubs) == 1) or (pack and pack.is_decoder):
        return []
    if config.model.bridge.fixed_length:
        return [PlaceAlignment(weight, hubs[0])]
    # The other way would need a second backward pass through the target's encoder.
    return [TokenAlignment(weight, hubs[0])] if task.target in hubs else []


def _pack_terms(task: Task, pack: Pack) -> list[Term]:
    wanted: dict[type[Term], bool] = {
        Distillation: task.kind == "distilled"
        or (task.kind == "translation" and pack.is_decoder and is_distilled(pack)),
        Prefixes: pack.kind == "simultaneous",
        Recognition: bool(pack.transcript) and pack.transcript == task.columns[1],
        Reading: pack.has_reader,
        ReadersLoss: pack.kind in ("imagination", "latent"),
    }
    return [kind() for kind, is_wanted in wanted.items() if is_wanted]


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
