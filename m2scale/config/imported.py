"""How an imported model differs from our own. `import` and `add-language` write these settings, and no config does."""

from typing import Annotated, Literal

from pydantic import Field

from m2scale.config.values import Language, Section, Size

Tokens = Annotated[list[Annotated[int, Field(ge=0)]], Field(max_length=4)]


class LanguageTokens(Section):
    """The tokens that the model expects around a language's text."""

    before_source: Tokens
    after_source: Tokens
    before_target: Annotated[Tokens, Field(min_length=1)]  # the decoder starts from these
    is_source: bool = True
    is_target: bool = True


class Imported(Section):
    source: Annotated[str, Field(max_length=300)]
    revision: Annotated[str, Field(max_length=200)]
    licence: Annotated[str | None, Field(max_length=200)]
    pre_norm: bool  # each sublayer normalises its input, and each stack its output
    activation: Literal["relu", "gelu", "swish"]
    positions: Literal["sinusoidal", "fairseq", "learned"]  # fairseq's sinusoids have other wavelengths, and start at 2
    max_positions: Size
    scale_embedding: bool  # by the root of the width
    embedding_norm: bool
    output_bias: bool
    languages: dict[Language, LanguageTokens]
    added: dict[Language, Size] = Field({})  # the languages from add-language, with the rank of their changes

    def translates(self, source: str, target: str) -> bool:
        known = self.languages
        return source in known and target in known and known[source].is_source and known[target].is_target
