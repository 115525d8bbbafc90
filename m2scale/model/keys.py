"""The names of modules, and which ones a language uses."""

from collections.abc import Iterable
from typing import NamedTuple

from m2scale.config import schema

_GROUP_MARK = "+"  # no language code has it


class ModuleKey(NamedTuple):
    """Names a module, the unit of placement, freezing, optimizing and saving. Keys sort into one global order."""

    kind: str
    owner: str = ""  # a language, or a marked group
    pack: str = ""  # the pack that it belongs to, if any

    def __str__(self) -> str:
        return ".".join(filter(None, self))

    @property
    def base(self) -> "ModuleKey":
        return ModuleKey(self.kind, self.owner)

    @property
    def is_overlay(self) -> bool:
        """Whether it is a pack's change to, or replacement for, a module of the frozen model."""
        return bool(self.pack and (self.owner or self.kind == "bridge"))

    def languages(self, model: schema.Model) -> list[str]:
        """The languages that own this module. One that serves all, such as the bridge, has no owners."""
        if self.owner.startswith(_GROUP_MARK):
            return [code for code in model.groups[self.owner[1:]].languages if code not in model.added]
        owner = self.owner or (model.pack_target if self.pack else None)
        return [owner] if owner else []


BRIDGE = ModuleKey("bridge")
CLASSIFIER = "classifier"  # the kind of module that only serves training


def key_of(kind: str, language: str, model: schema.Model) -> ModuleKey:
    """The key of a language's embedding, encoder or decoder, which a group may share."""
    if is_source_only(language, model):
        return ModuleKey(kind, pack=language)
    if language == model.pack_target and kind != "encoder":
        return ModuleKey(kind, pack=model.pack_settings.name)
    if language in model.added:
        return ModuleKey(kind, language)
    kind = "decoder" if kind == "encoder" and model.representor else kind
    for name, group in model.groups.items():
        if kind in group.share and language in group.languages:
            return ModuleKey(kind, _GROUP_MARK + name)
    return ModuleKey(kind, language)


def changed_stack(key: ModuleKey, model: schema.Model) -> ModuleKey | None:
    """If the module is an added language's low-rank change, the imported encoder or decoder that it changes."""
    if key.pack or key.owner not in model.added or key.kind == "embedding":
        return None
    (group,) = model.groups
    return ModuleKey(key.kind, _GROUP_MARK + group)


def with_changed_stacks(keys: Iterable[ModuleKey], model: schema.Model) -> set[ModuleKey]:
    """These keys, and those of the stacks that they change. Inference does without, as it adds a change on loading."""
    return {each for key in keys for each in (key, changed_stack(key, model)) if each}


def is_source_only(language: str, model: schema.Model) -> bool:
    """Whether the language is a pack's, and so has an encoder but no vocabulary or decoder."""
    return bool(model.pack and model.pack.is_source and model.pack.name == language)


def context_encoder_key(model: schema.Model) -> ModuleKey | None:
    return ModuleKey("reader", pack=model.pack.name) if model.pack and model.pack_kind.has_context_encoder else None


def encoding_modules(language: str, model: schema.Model) -> list[ModuleKey]:
    encoder, bridge = key_of("encoder", language, model), [] if model.bridge.kind == "none" else [BRIDGE]
    if model.pack and is_source_only(language, model):  # it may feed another language's encoder
        return [encoder, *(encoding_modules(model.pack.transcript, model) if model.pack.transcript else bridge)]
    keys = with_overlays([key_of("embedding", language, model), encoder, *bridge], model)
    return [*keys, context] if (context := context_encoder_key(model)) else keys


def decoding_modules(language: str, model: schema.Model) -> list[ModuleKey]:
    if is_source_only(language, model):
        return []
    return with_overlays([key_of("embedding", language, model), key_of("decoder", language, model)], model)


def with_overlays(keys: list[ModuleKey], model: schema.Model) -> list[ModuleKey]:
    """These keys, followed by those of the pack's modules that change or replace them."""
    if not (pack := model.pack):
        return keys
    overlaid = [key for key in keys if pack.traits.overlays(pack, key.kind, key.languages(model))]
    return keys + [key._replace(pack=pack.name) for key in overlaid]


def translating_modules(source: str, target: str, model: schema.Model) -> list[ModuleKey]:
    return encoding_modules(source, model) + decoding_modules(target, model)


def all_modules(languages: Iterable[str], model: schema.Model) -> list[ModuleKey]:
    keys = (key for code in languages for key in translating_modules(code, code, model))
    return sorted(with_changed_stacks(keys, model))
