"""What `extend` trains against a frozen model."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from m2scale.config.values import Count, Language, Name, Positive, Section, Size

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
_KIND_OF_SETTING = {
    "rank": "domain",
    "pieces": "domain",
    "stretch": "ctc",
    "passes": "masked",
    "block": "blocks",
    "copies": "fertility",
    "agreement": "agreement",
}


class Pack(Section):
    name: Name
    kind: Literal["domain", DecoderKind] = "domain"
    rank: Size = 16
    pieces: Annotated[int, Field(ge=0, le=100_000)] = 1000
    distil: bool | None = None
    stretch: Annotated[int, Field(ge=2, le=8)] = 2
    passes: Annotated[int, Field(ge=1, le=100)] = 6
    block: Annotated[int, Field(ge=2, le=16)] = 2
    copies: Literal["states", "translations"] = "states"
    agreement: Positive = 0.5
    base_tokens: dict[Language, Count] = Field({})  # the size of each frozen vocabulary, from the model

    @property
    def is_decoder(self) -> bool:
        return self.kind in get_args(DecoderKind)

    @property
    def new_pieces(self) -> int:
        return self.pieces if self.kind == "domain" else 0

    @property
    def title(self) -> str:
        return f"{'decoder' if self.is_decoder else self.kind} {self.name}"

    @model_validator(mode="after")
    def _settings_are_the_kinds_own(self) -> Self:
        for name, kind in _KIND_OF_SETTING.items():
            if kind != self.kind and getattr(self, name) != Pack.model_fields[name].default:
                raise ValueError(f"'{name}' is for a pack of kind {kind}, and this one's is {self.kind}")
        if self.distil is not None and not self.is_decoder:
            raise ValueError("'distil' is for a pack that is a decoder")
        return self
