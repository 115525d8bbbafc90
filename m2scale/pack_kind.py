"""The protocol between the core and the optional methods in m2scale/packs. It needs no PyTorch.

A pack is a set of modules that `extend` trains against a frozen model. Its kind says which modules those are, how
they train, and how they translate. docs/extending.md adds a kind step by step.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pkgutil import resolve_name
from typing import Any, Literal, NamedTuple, TypeAlias

from m2scale.errors import UserError, suggestion

# The folders of m2scale/packs. Each defines KINDS, and is imported only when a pack or one of its options is used.
FAMILIES = (
    "domain",
    "autoregressive",
    "student",
    "nonautoregressive",
    "bidirectional",
    "simultaneous",
    "document",
    "multimodal",
    "speech",
    "pretrained_encoder",
)
DEFAULT_KIND = "domain"

# Every layer imports this file, so it cannot import their types. Subclasses declare the real ones.
Core: TypeAlias = Any


class SearchCapabilities(NamedTuple):
    default_beam: int = 4
    has_beam: bool = True
    even_beam: bool = False  # whether a beam above 1 must be even
    stepwise: bool = True  # whether it chooses one token at a time, and so can avoid repeats
    samples: bool = False
    waits: bool = False  # whether it can write before the source has ended


LEFT_TO_RIGHT = SearchCapabilities(samples=True, waits=True)


@dataclass(frozen=True)
class PackKind:
    """The defaults describe a model with no pack. A kind overrides what it changes."""

    role: Literal["domain", "decoder", "source"] | None = None  # whether --domain, --decoder or --from selects it
    settings: tuple[str, ...] = ()  # the keys of model.pack that it takes
    defaults: tuple[tuple[str, Any], ...] = ()  # of those keys, where they differ from Pack's
    option: Literal["documents", "pictures", "wait"] | None = None  # the decoding option that needs it
    medium: Literal["speech", "picture", "text"] | None = None  # what it reads as features, and not as tokens
    has_context_encoder: bool = False  # whether a module of it changes each memory: see model/context.py
    exportable: bool = False  # whether its decoder is an ordinary one, or translates just as its `stack` does
    fits_imports: bool = False  # whether an imported model can take it
    search: SearchCapabilities = LEFT_TO_RIGHT
    line_translator: str = ""  # file:Class under m2scale.packs, if it translates in place of the text pipeline

    def check(self, config: Core) -> None:
        """Raise ValueError if the config has settings that this kind cannot train with."""

    def context_offsets(self, pack: Core) -> tuple[int, ...]:
        """The other sentences of a document that a row is given. -1 is the one before it."""
        return ()

    def overlays(self, pack: Core, module: str, languages: Sequence[str]) -> bool:
        """Whether the pack changes or replaces these languages' embedding, encoder or decoder, or the bridge."""
        return False

    def spec(self, key: Core, model_config: Core, vocabulary_sizes: Mapping[str, int]) -> Core:
        """The ModuleSpec of one of the pack's modules."""
        raise LookupError(key)

    def initial_weights(self, key: Core, module: Core, base: Core, manifest: Core) -> dict[str, Core]:
        """Those weights of a new module of the pack that come from the frozen model, `base`."""
        return {}

    def tasks(self, tasks: list[Core], coverage: Core, config: Core) -> list[Core]:
        """The tasks that train the pack, given those that would train a model."""
        return tasks

    def encode(self, network: Core, languages: Sequence[str], sources: Sequence[Core]) -> list[Core]:
        """The memory of each batch of sources."""
        return network.encode(languages, sources)

    def with_source(self, pack: Core, memory: Core, language: str, text: Core) -> Core:
        """The memory of `text`, with whatever else the pack's decoder must know of that text."""
        return memory

    def choose_decoder(self, folder: Core, options: Core) -> str | None:
        """The name of the pack to decode with, when `options` has this kind's option."""
        return options.decoder

    def translator(self, model: Core, source: str, options: Core) -> Core | None:
        """The LineTranslator to use in place of the text pipeline, if there is one."""
        path = self.line_translator
        return resolve_name(f"m2scale.packs.{path}")(model, source, options) if path else None

    def metrics(self, translations: Sequence[str], sources: Sequence[str], references: Sequence[str]) -> dict[str, Any]:
        """What `evaluate` reports of a direction besides the usual scores. Under "files" are texts to save."""
        return {}


NO_PACK = PackKind()


def all_kinds() -> Iterator[tuple[str, PackKind]]:
    for family in FAMILIES:
        yield from import_module(f"m2scale.packs.{family}").KINDS.items()


@cache
def find_kind(name: str) -> PackKind | None:
    return next((kind for known, kind in all_kinds() if known == name), None)


def kind_named(name: str) -> PackKind:
    if kind := find_kind(name):
        return kind
    raise UserError(f"'{name:.40}' is not a kind of pack. {suggestion(name, dict(all_kinds()))}")


def kind_for_option(option: str | None) -> PackKind:
    """A kind that implements a decoding option."""
    if kind := next((kind for _, kind in all_kinds() if kind.option == option), None) if option else NO_PACK:
        return kind
    raise UserError(f"No kind of pack in this installation takes --{option}.")
