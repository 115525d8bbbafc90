"""The names of modules, and which ones a language uses."""

from collections.abc import Iterable
from typing import NamedTuple

from m2scale.config import schema

_GROUP_MARK = "+"  # no language code has it


class ModuleKey(NamedTuple):
    """Names a module, the unit of placement, freezing, optimizing and saving. Keys sort into one global order."""

    kind: str
    owner: str = ""  # a language, or a marked group
    pack: str = ""  # with one, it is that pack's change to the module, or what it runs in its place

    def __str__(self) -> str:
        return ".".join(filter(None, self))

    @property
    def base(self) -> "ModuleKey":
        return ModuleKey(self.kind, self.owner)

    @property
    def is_change(self) -> bool:
        """Whether it is a pack's, and goes over a module of the model."""
        return bool(self.pack and (self.owner or self.kind == "bridge"))

    def languages(self, model: schema.Model) -> list[str]:
        """Those whose module it is. A module that serves all, such as the bridge, belongs to none."""
        if self.owner.startswith(_GROUP_MARK):
            return model.groups[self.owner[1:]].languages
        return [self.owner] if self.owner else []


BRIDGE = ModuleKey("bridge")
CLASSIFIER = "classifier"  # the kind of module that only serves training


def key_of(kind: str, language: str, model: schema.Model) -> ModuleKey:
    if is_only_read(language, model):
        return ModuleKey(kind, pack=language)
    kind = "decoder" if kind == "encoder" and model.representor else kind
    for name, group in model.groups.items():
        if kind in group.share and language in group.languages:
            return ModuleKey(kind, _GROUP_MARK + name)
    return ModuleKey(kind, language)


def is_only_read(language: str, model: schema.Model) -> bool:
    """Whether it is a pack's, as speech is."""
    return bool(model.pack and model.pack.is_source and model.pack.name == language)


def reader_of(model: schema.Model) -> ModuleKey | None:
    return ModuleKey("reader", pack=model.pack.name) if model.pack and model.pack.has_reader else None


def encoding_modules(language: str, model: schema.Model) -> list[ModuleKey]:
    bridge, reader = [] if model.bridge.kind == "none" else [BRIDGE], reader_of(model)
    if model.pack and is_only_read(language, model):
        spoken = model.pack.transcript
        return [key_of("encoder", language, model), *(encoding_modules(spoken, model) if spoken else bridge)]
    own = with_pack([key_of("embedding", language, model), key_of("encoder", language, model), *bridge], model)
    return [*own, reader] if reader else own


def decoding_modules(language: str, model: schema.Model) -> list[ModuleKey]:
    if is_only_read(language, model):
        return []
    return with_pack([key_of("embedding", language, model), key_of("decoder", language, model)], model)


def with_pack(keys: list[ModuleKey], model: schema.Model) -> list[ModuleKey]:
    """With the pack's changes to these modules, or what it runs in their place."""
    if not (pack := model.pack):
        return keys
    writers = [key for key in keys if pack.has_decoders and key.kind == "decoder"]
    changed = keys if pack.kind == "domain" else [key for key in writers if pack.transcript not in key.languages(model)]
    return keys + [key._replace(pack=pack.name) for key in changed]


def translating_modules(source: str, target: str, model: schema.Model) -> list[ModuleKey]:
    return encoding_modules(source, model) + decoding_modules(target, model)


def all_modules(languages: Iterable[str], model: schema.Model) -> list[ModuleKey]:
    return sorted({key for code in languages for key in translating_modules(code, code, model)})
