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

    def languages(self, model: schema.Model) -> list[str]:
        """Those whose module it is. A module that serves all, such as the bridge, belongs to none."""
        if self.owner.startswith(_GROUP_MARK):
            return model.groups[self.owner[1:]].languages
        return [self.owner] if self.owner else []


BRIDGE = ModuleKey("bridge")


def key_of(kind: str, language: str, model: schema.Model) -> ModuleKey:
    for name, group in model.groups.items():
        if kind in group.share and language in group.languages:
            return ModuleKey(kind, _GROUP_MARK + name)
    return ModuleKey(kind, language)


def encoding_modules(language: str, model: schema.Model) -> list[ModuleKey]:
    bridge = [] if model.bridge.kind == "none" else [BRIDGE]
    return with_pack([key_of("embedding", language, model), key_of("encoder", language, model), *bridge], model)


def decoding_modules(language: str, model: schema.Model) -> list[ModuleKey]:
    return with_pack([key_of("embedding", language, model), key_of("decoder", language, model)], model)


def with_pack(keys: list[ModuleKey], model: schema.Model) -> list[ModuleKey]:
    if not (pack := model.pack):
        return keys
    return keys + [key._replace(pack=pack.name) for key in keys if key.kind == "decoder" or not pack.is_decoder]


def translating_modules(source: str, target: str, model: schema.Model) -> list[ModuleKey]:
    return encoding_modules(source, model) + decoding_modules(target, model)


def all_modules(languages: Iterable[str], model: schema.Model) -> list[ModuleKey]:
    return sorted({key for code in languages for key in translating_modules(code, code, model)})
