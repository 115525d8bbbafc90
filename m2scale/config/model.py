"""The section `model`: the shape of the network."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from m2scale.config.imported import Imported
from m2scale.config.pack import Pack
from m2scale.config.presets import BRIDGE_LAYERS, FIXED_QUERIES, SIZES
from m2scale.config.values import (
    Language,
    Languages,
    Layers,
    Name,
    Probability,
    Section,
    Size,
)
from m2scale.pack_kind import NO_PACK, PackKind, all_kinds

MAX_DOMAIN_TAGS = 200


class Bridge(Section):
    kind: Literal["tab", "sel", "none"] = "tab"
    layers: Layers
    queries: Size | Literal["tokens"] = "tokens"
    learned_queries: bool = True

    @property
    def fixed_length(self) -> int:
        """The number of vectors that the bridge outputs; 0 if it is one for each token."""
        return self.queries if self.kind == "tab" and isinstance(self.queries, int) else 0

    @model_validator(mode="after")
    def _check_queries(self) -> Self:
        if self.queries == "tokens" and not self.learned_queries:
            raise ValueError("learned_queries: false needs a fixed number of queries")
        return self


Kind = Literal["embedding", "encoder", "decoder"]


class Group(Section):
    languages: Annotated[Languages, Field(min_length=2)]
    share: Annotated[list[Kind], Field(min_length=1)] = ["embedding", "encoder", "decoder"]

    @model_validator(mode="after")
    def _check_shared_decoder(self) -> Self:
        if "decoder" in self.share and "embedding" not in self.share:
            raise ValueError("languages that share a decoder need one vocabulary, so share the embedding too")
        return self


class Model(Section):
    preset: Literal["tiny", "small", "base", "big"] = "base"
    width: Size
    feed_forward: Size
    heads: Size
    encoder_layers: Layers
    decoder_layers: Layers
    dropout: Probability = 0.1
    rotary: bool = False  # these two are what a stored model implies; a new run takes them from its method
    qk_norm: bool = False
    tie_output: bool = False
    representor: bool = False
    bridge: Bridge
    groups: dict[Language, Group] = {}
    adapters: dict[Language, Size] = {}
    domain_tags: Annotated[list[Name], Field(max_length=MAX_DOMAIN_TAGS)] = []
    pack: Pack | None = None
    imported: Imported | None = None

    @property
    def pre_norm(self) -> bool:
        return bool(self.imported and self.imported.pre_norm)

    @property
    def added(self) -> dict[str, int]:
        """The languages that were added to an imported model, with the rank of their changes to its layers."""
        return self.imported.added if self.imported else {}

    @property
    def pack_target(self) -> str | None:
        """The language that the pack writes with a vocabulary of its own, if it has one."""
        return self.pack.target if self.pack else None

    @property
    def pack_kind(self) -> PackKind:
        return self.pack.traits if self.pack else NO_PACK

    @property
    def pack_settings(self) -> Pack:
        """For the code of packs, which runs only where there is one."""
        assert self.pack is not None
        return self.pack

    @property
    def context_offsets(self) -> tuple[int, ...]:
        return self.pack_kind.context_offsets(self.pack)

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        preset = given["preset"] if str(given.get("preset")) in SIZES else "base"
        bridge = given.get("bridge") or {}
        if isinstance(bridge, dict):
            bridge = {"layers": BRIDGE_LAYERS[preset]} | bridge
            if bridge.get("queries", "fixed" if bridge.get("learned_queries") is False else "") == "fixed":
                bridge["queries"] = FIXED_QUERIES[preset]
        filled = SIZES[preset] | given | {"bridge": bridge}
        if filled.get("rotary") == "auto":
            width, heads = filled["width"], filled["heads"]
            is_odd = isinstance(width, int) and isinstance(heads, int) and heads > 0 and width // heads % 2
            filled["rotary"] = not is_odd
        pack = filled.get("pack")
        if filled.get("imported") and isinstance(pack, dict) and pack.get("kind") in (None, "domain"):
            filled["pack"] = {"pieces": 0} | pack
        return filled

    @model_validator(mode="after")
    def _check_sizes_and_groups(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width ({self.width}) must be even and a multiple of heads ({self.heads})")
        if self.rotary and self.width // self.heads % 2:
            raise ValueError("rotary positions need width / heads to be even. Change either, or set rotary: false")
        shared = [(kind, code) for group in self.groups.values() for kind in group.share for code in group.languages]
        for (kind, code), count in Counter(shared).items():
            if count > 1 or code in self.adapters:
                raise ValueError(f"{code} shares its {kind} twice, or has an adapter and shares a module")
        return self

    @model_validator(mode="after")
    def _check_imported(self) -> Self:
        if not self.imported:
            return self
        if self.bridge.kind != "none" or self.representor or self.adapters:
            raise ValueError("an imported model takes no bridge, representor or adapters")
        if self.pack and not self.pack_kind.fits_imports:
            kinds = " or ".join(name for name, kind in all_kinds() if kind.fits_imports)
            raise ValueError(f"an imported model takes only packs of kind {kinds}, and not {self.pack.kind}")
        if self.pack and self.pack.new_pieces:
            raise ValueError("a pack cannot add pieces to an imported model's vocabulary. Leave pack.pieces out")
        return self

    @model_validator(mode="after")
    def _check_representor(self) -> Self:
        if not self.representor:
            return self
        if self.encoder_layers > self.decoder_layers:
            raise ValueError("a representor encodes with its decoder's layers, so encoder_layers cannot be more")
        if any(("encoder" in group.share) != ("decoder" in group.share) for group in self.groups.values()):
            raise ValueError("with a representor, a group shares both its encoder and its decoder, or neither")
        if self.adapters or self.pack_kind.overlays(self.pack, "decoder", []):
            raise ValueError("a representor takes no adapters, and no pack that changes or replaces a decoder")
        return self
