"""The base classes of every kind of pack that adds modules of its own: a decoder, a context encoder or a source."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.config import Config, schema
from m2scale.config.pack import Pack
from m2scale.data.prepared import Manifest
from m2scale.data.sentences import Frames
from m2scale.errors import UserError
from m2scale.inference.options import DecodeOptions
from m2scale.languages.coverage import Coverage
from m2scale.model.keys import ModuleKey
from m2scale.model.specs import ModuleSpec, decoder_parameters
from m2scale.pack_kind import PackKind, SearchCapabilities
from m2scale.packs.common.terms import Distillation
from m2scale.tasks.task import Task, Term, Transform
from m2scale.tasks.terms.alignment import Alignment, TokenAlignment
from m2scale.tasks.transforms.seeds import Seeds

if TYPE_CHECKING:
    from m2scale.model.network import Network
    from m2scale.model.packed import Memory


class LazyModule(NamedTuple):
    """What a kind declares of one of its modules. With a model's config, it gives a ModuleSpec."""

    path: str  # file:Class, under m2scale.packs
    parameters: Callable[[schema.Model], int] = lambda model_config: 0  # besides those of its stacks
    stacks: int = 0  # its copies of the ordinary decoder's layers


CAUSAL_DECODER = LazyModule("common.decoder:LeftToRightDecoder", stacks=1)
GATED_DECODER = LazyModule("common.gated:GatedDecoder", lambda m: m.decoder_layers * gated_parameters(m))


def stack_config(model_config: schema.Model) -> schema.Model:
    """The config of a pack's copy of the ordinary decoder's layers, which has no output projection."""
    depth = model_config.pack_settings.decoder_layers or model_config.decoder_layers
    return model_config.model_copy(update={"tie_output": True, "decoder_layers": depth})


def linear(inputs: int, outputs: int) -> int:
    """The parameters of a linear layer."""
    return (inputs + 1) * outputs


def gated_parameters(model_config: schema.Model) -> int:
    """The parameters of a GatedAttention."""
    return 6 * model_config.width**2 + 7 * model_config.width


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
        adapter = model_config.adapters.get(key.owner, 0)
        size = module.stacks * decoder_parameters(stack_config(model_config), 0, adapter) + module.parameters(
            model_config
        )
        return ModuleSpec(f"packs.{module.path}", (model_config, adapter) if key.is_overlay else (model_config,), size)

    def initial_weights(self, key: ModuleKey, module: Any, base: ModelFolder, manifest: Manifest) -> dict[str, Any]:
        has_stacks = key.is_overlay and self.decoder and self.decoder.stacks
        return module.initial_weights(base.weights(key.base)) if has_stacks else {}


@dataclass(frozen=True)
class DecoderKind(ModuleKind):
    role: Literal["decoder"] = "decoder"
    settings: tuple[str, ...] = ("distil",)
    distilled: bool = False  # whether it learns the model's own translations, unless `distil` says otherwise
    transforms: tuple[Transform, ...] = ()
    terms: tuple[Term, ...] = ()

    def tasks(self, tasks: list[Task], coverage: Coverage, config: Config) -> list[Task]:
        distil = config.model.pack_settings.distil
        distilled = self.distilled if distil is None else distil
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

    def choose_decoder(self, folder: ModelFolder, options: DecodeOptions) -> str:
        names, name = folder.pack_names(option=self.option), options.decoder
        if name in folder.decoders and name not in names:
            raise UserError(f"The decoder {name} does not read {self.option}.")
        if not name and len(names) > 1:
            raise UserError(f"The model has several decoders that read {self.option}: {', '.join(names)}. Name one.")
        if not (name or names):
            raise UserError(f"The model has no decoder that reads {self.option}. extend adds one.")
        return name or names[0]


@dataclass(frozen=True)
class SourceKind(ModuleKind):
    """Its encoder turns features into states that the bridge can read."""

    role: Literal["source"] = "source"
    settings: tuple[str, ...] = ("encoder", "encoder_revision", "layers")

    def check(self, config: Config) -> None:
        super().check(config)
        if config.tasks.typos or config.tasks.split_pieces:
            name = config.model.pack_settings.name
            raise ValueError(f"tasks.typos and tasks.split_pieces change tokens, and {name} has none")

    def tasks(self, tasks: list[Task], coverage: Coverage, config: Config) -> list[Task]:
        """The tasks, with no transforms, and with a loss that aligns each memory with that of its target text."""
        weight = config.loss.alignment
        return [replace(t, transforms=(), terms=(TokenAlignment(weight, t.target),) if weight else ()) for t in tasks]

    def encode(self, network: "Network", languages: Sequence[str], sources: Sequence[Frames]) -> list["Memory"]:
        return [network.module("encoder", languages[0]).memory(frames, network) for frames in sources]
