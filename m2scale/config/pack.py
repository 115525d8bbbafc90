"""What `extend` trains against a frozen model."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from m2scale.config.values import Count, Language, Layers, Name, Positive, Section, Size, require_code

DecoderKind = Literal[
    "causal",
    "ctc",
    "masked",
    "blocks",
    "fertility",
    "reversed",
    "reranked",
    "agreement",
    "asynchronous",
    "synchronous",
    "simultaneous",
]
DocumentKind = Literal["concatenation", "cascaded", "cache", "two-pass"]
PictureKind = Literal["picture-tokens", "double-attention", "imagination", "latent"]
SourceKind = Literal["speech", "pretrained"]

PICTURE = "picture"  # what a corpus calls its column of pictures, in place of a language

_DECODERS, _DOCUMENTS, _PICTURES, _SOURCES = map(get_args, (DecoderKind, DocumentKind, PictureKind, SourceKind))
_KINDS_OF_SETTING = {
    "rank": ("domain",),
    "pieces": ("domain",),
    "distil": (*_DECODERS, "speech"),
    "stretch": ("ctc",),
    "passes": ("masked",),
    "block": ("blocks",),
    "copies": ("fertility",),
    "agreement": ("agreement",),
    "context": _DOCUMENTS,
    "encoder": _PICTURES + _SOURCES,
    "encoder_revision": _PICTURES + _SOURCES,
    "pixels": _PICTURES,
    "layers": _SOURCES,
    "transcript": ("speech",),
    "interactive": ("speech",),
}


class Pack(Section):
    name: Name
    kind: Literal["domain", DecoderKind, DocumentKind, PictureKind, SourceKind] = "domain"
    rank: Size = 16
    pieces: Annotated[int, Field(ge=0, le=100_000)] = 1000
    distil: bool | None = None
    stretch: Annotated[int, Field(ge=2, le=8)] = 2
    passes: Annotated[int, Field(ge=1, le=100)] = 6
    block: Annotated[int, Field(ge=2, le=16)] = 2
    copies: Literal["states", "translations"] = "states"
    agreement: Positive = 0.5
    context: Annotated[int, Field(ge=1, le=8)] = 2
    encoder: Annotated[str | None, Field(pattern=r"^hf:.")] = None
    # The encoder's hub commit, or its folder's digest. It is filled in as the config loads; older packs have none.
    encoder_revision: Annotated[str | None, Field(min_length=1, max_length=200)] = None
    pixels: Annotated[int, Field(ge=32, le=1024)] = 224
    layers: Layers = 4
    transcript: Language | None = None
    interactive: bool = False
    # These two are filled in as the config loads.
    base_tokens: dict[Language, Count] = Field({})  # the size of each frozen vocabulary
    features: Annotated[int, Field(ge=0, le=65536)] = 0  # the width of what it reads in place of tokens

    @property
    def reads_documents(self) -> bool:
        return self.kind in _DOCUMENTS

    @property
    def reads_pictures(self) -> bool:
        return self.kind in _PICTURES

    @property
    def has_reader(self) -> bool:
        """Whether a module of it adds what surrounds a sentence to the memory."""
        return self.reads_documents or self.reads_pictures

    @property
    def has_decoders(self) -> bool:
        """Whether it has a module for each language that it writes."""
        return self.kind in (*_DECODERS, *_DOCUMENTS, "double-attention") or self.interactive

    @property
    def is_decoder(self) -> bool:
        """Whether --decoder chooses it."""
        return self.kind in _DECODERS or self.has_reader

    @property
    def is_source(self) -> bool:
        """Whether its name is that of a language, which can only be translated from."""
        return self.kind in _SOURCES

    @property
    def featured(self) -> str | None:
        """The corpora's column that becomes features, and not tokens."""
        return self.name if self.is_source else PICTURE if self.reads_pictures else None

    @property
    def neighbours(self) -> tuple[int, ...]:
        """Where the other sentences that it reads stand: -1 is the one before."""
        earlier = tuple(range(-self.context, 0)) if self.reads_documents else ()
        return (*earlier, 1) if self.kind == "two-pass" else earlier

    @property
    def new_pieces(self) -> int:
        return self.pieces if self.kind == "domain" else 0

    @property
    def title(self) -> str:
        return f"{'decoder' if self.is_decoder else 'source' if self.is_source else self.kind} {self.name}"

    @model_serializer(mode="wrap")
    def _without_unknown_revision(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A model's digest covers its packs' settings, and must stay the same for packs that have no revision."""
        return {key: value for key, value in serialize(self).items() if key != "encoder_revision" or value}

    @model_validator(mode="after")
    def _settings_are_the_kinds_own(self) -> Self:
        for name, kinds in _KINDS_OF_SETTING.items():
            if self.kind not in kinds and getattr(self, name) != Pack.model_fields[name].default:
                raise ValueError(f"'{name}' is for a pack of kind {' or '.join(kinds)}, and this one's is {self.kind}")
        if self.is_source:
            require_code(self.name)
        if self.kind == "pretrained" and not self.encoder:
            raise ValueError("a pack of kind pretrained needs an 'encoder', as in hf:NAME")
        if self.encoder_revision and not self.encoder:
            raise ValueError("'encoder_revision' needs an 'encoder', as in hf:NAME")
        if self.kind == "speech" and (self.distil or self.interactive) and not self.transcript:
            raise ValueError("'distil' and 'interactive' need 'transcript', the language that is spoken")
        return self
