"""The base classes of every kind of pack that adds modules of its own: a decoder, a context encoder or a source."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple

from m2scale.config import Config, schema
from m2scale.config.pack import Pack
from m2scale.errors import UserError
from m2scale.languages.coverage import Coverage
from m2scale.model.keys import ModuleKey
from m2scale.model.specs import CausalDecoderSpec, ModuleSpec
from m2scale.pack_kind import PackKind, SearchCapabilities
from m2scale.packs.common.distillation import Distillation
from m2scale.tasks.task import Task, Term, Transform
from m2scale.tasks.terms.alignment import Alignment, TokenAlignment
from m2scale.tasks.transforms.seeds import Seeds


class LazyModule(NamedTuple):
    """A module's class and size. The class is named and not imported, so that a driver can plan without PyTorch."""

    path: str  # file:Class, under m2scale.packs
    parameters: Callable[[Any], int] = lambda model_config: 0  # besides those of its stacks
    stacks: int = 0  # its copies of the ordinary decoder's layers


FORWARD_DECODER = LazyModule("common.decoder:ForwardDecoder", stacks=1)
GATED_DECODER = LazyModule("common.gated:GatedDecoder", lambda m: m.decoder_layers * gated_attention_parameters(m))


def linear(inputs: int, outputs: int) -> int:
    """The parameters of a linear layer."""
    return (inputs + 1) * outputs


def gated_attention_parameters(model_config: schema.Model) -> int:
    return 6 * model_config.width**2 + 7 * model_config.width


@dataclass(frozen=True)
class _LazySpec:
    module: LazyModule
    model_config: schema.Model
    adapter: int | None  # only a decoder has one

    def parameters(self) -> int:
        stack = CausalDecoderSpec(self.model_config, 0, self.adapter or 0).parameters()
        return self.module.stacks * stack + self.module.parameters(self.model_config)

    def build(self) -> Any:
        build = resolve_name(f"m2scale.packs.{self.module.path}")
        return build(self.model_config) if self.adapter is None else build(self.model_config, self.adapter)


@dataclass(frozen=True)
class ModuleKind(PackKind):
    encoder: LazyModule | None = None  # one for all languages
    decoder: LazyModule | None = None  # one for each target language, in place of the ordinary decoder

    def check(self, config: Config) -> None:
        if config.loss.consistency or config.loss.stability or config.tasks.adversarial:
            raise ValueError("loss.consistency, loss.stability and tasks.adversarial are only for a domain's pack")
        if config.tasks.monolingual != "none":
            raise ValueError("of all packs, only a domain's takes tasks.monolingual")
        if self.encoder and (pack := config.model.pack):
            if config.tasks.online != "none":
                raise ValueError(f"tasks.online is not for a pack of kind {pack.kind}")
            if config.train.best_by == "bleu":
                raise ValueError(f"a pack of kind {pack.kind} is validated by its loss, so train.best_by is loss")

    def overlays(self, pack: Pack, module: str, languages: Sequence[str]) -> bool:
        return module == "decoder" and self.decoder is not None

    def spec(self, key: ModuleKey, model_config: schema.Model, vocabulary_sizes: Mapping[str, int]) -> ModuleSpec:
        module = self.decoder if key.is_overlay else self.encoder
        assert module is not None
        return _LazySpec(module, model_config, model_config.adapters.get(key.owner, 0) if key.is_overlay else None)

    def initial_weights(self, key: ModuleKey, module: Any, base: Any, manifest: Any) -> dict[str, Any]:
        has_stacks = key.is_overlay and self.decoder and self.decoder.stacks
        return module.initial_weights(base.weights(key.base)) if has_stacks else {}


@dataclass(frozen=True)
class DecoderKind(ModuleKind):
    role: Literal["decoder"] = "decoder"
    settings: tuple[str, ...] = ("distil",)
    distilled: bool = False  # whether it learns the model's own translations, unless `distil` says otherwise
    transforms: tuple[Transform, ...] = ()
    terms: tuple[Term, ...] = ()

    def tasks(self, tasks: list[Task], coverage: Coverage, config: Any) -> list[Task]:
        distilled = self.distilled if config.model.pack.distil is None else config.model.pack.distil
        targets, weight = {pair.target for pair in coverage.directions}, config.loss.synthetic
        for source, target in coverage.zero_shot_directions() if distilled else ():
            if source in coverage.denoised and target in targets:  # with no references, any source's text will do
                tasks = [*tasks, Task(source, target, "distilled", weight, target_column=source)]

        def changed(task: Task) -> Task:
            terms = [term for term in task.terms if not isinstance(term, Alignment)]  # no encoder learns
            terms += [Distillation()] if distilled and task.kind in ("translation", "distilled") else []
            return replace(task, transforms=(*task.transforms, *self.transforms, Seeds()), terms=(*terms, *self.terms))

        return list(map(changed, tasks))


@dataclass(frozen=True)
class ContextKind(DecoderKind):
    """Its encoder adds a sentence's document or picture to the memory."""

    has_context_encoder: bool = True
    search: SearchCapabilities = SearchCapabilities()  # noqa: RUF009 (it is immutable)

    def choose_decoder(self, folder: Any, options: Any) -> str:
        able, name = folder.pack_names(option=self.option), options.decoder
        if name in folder.decoders and name not in able:
            raise UserError(f"The decoder {name} does not read {self.option}.")
        if not name and len(able) > 1:
            raise UserError(f"The model has several decoders that read {self.option}: {', '.join(able)}. Name one.")
        if not (name or able):
            raise UserError(f"The model has no decoder that reads {self.option}. extend adds one.")
        return name or able[0]


@dataclass(frozen=True)
class SourceKind(ModuleKind):
    """Its encoder turns features into states that the bridge can read."""

    role: Literal["source"] = "source"
    settings: tuple[str, ...] = ("encoder", "encoder_revision", "layers")

    def check(self, config: Any) -> None:
        super().check(config)
        if config.tasks.typos or config.tasks.split_pieces:
            raise ValueError(f"tasks.typos and tasks.split_pieces change tokens, and {config.model.pack.name} has none")

    def tasks(self, tasks: list[Task], coverage: Coverage, config: Config) -> list[Task]:
        """Each memory is drawn towards that of the text which goes with it."""
        weight = config.loss.alignment
        return [replace(t, transforms=(), terms=(TokenAlignment(weight, t.target),) if weight else ()) for t in tasks]

    def encode(self, network: Any, languages: Sequence[str], sources: Sequence[Any]) -> list[Any]:
        return [network.module("encoder", languages[0]).memory(frames, network) for frames in sources]
