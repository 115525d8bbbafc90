"""The sections `data` and `vocab`: the corpora, their cleaning and their vocabularies."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from m2scale.config.values import (
    Count,
    Encoding,
    Language,
    Languages,
    LineSlice,
    Location,
    Name,
    Positive,
    Section,
    Seed,
    Size,
    require_code,
)

# A setting that is left out of dumps while it is unused, so that the hashes of data prepared without it stay the same.
_UnlessUnset = Field(exclude_if=lambda value: value is None)
_PublicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w./+-]{0,99}$")]


class Corpus(Section):
    files: dict[str, Location] | None = None
    file: Location | None = None
    opus: Annotated[_PublicName | None, _UnlessUnset] = None
    version: Annotated[_PublicName | None, _UnlessUnset] = None
    sacrebleu: Annotated[_PublicName | None, _UnlessUnset] = None
    languages: list[str] | None = None
    format: Literal["tsv", "jsonl", "parquet", "tmx"] | None = None
    each: Annotated[Languages | None, Field(alias="for", min_length=1)] = None
    columns: list[Size] | list[Location] | None = None
    documents: Location | None = None
    folder: Location | None = None
    voices: list[Annotated[str, Field(pattern=r"^\w[\w+/-]{0,60}$")]] = []
    lines: LineSlice = ":"
    encoding: Encoding = "utf-8"
    weight: Positive = 1.0
    domain: Name | None = None

    @property
    def locations(self) -> list[str]:
        if self.opus or self.sacrebleu:
            return [f"opus://{self.opus}" if self.opus else f"sacrebleu://{self.sacrebleu}"]
        return [self.file] if self.file else list((self.files or {}).values())

    @model_validator(mode="after")
    def _check_files(self) -> Self:
        if sum(map(bool, (self.files, self.file, self.opus, self.sacrebleu))) != 1:
            raise ValueError(
                "give either 'files' (one per language), 'file' (TSV, JSON Lines, Parquet or TMX), "
                "or the name of a public corpus in 'opus' or 'sacrebleu'"
            )
        if self.files and (self.languages or self.format):
            raise ValueError("'languages' and 'format' go with 'file'; with 'files' the keys name the languages")
        if self.columns and len(set(self.columns)) != len(self.languages or ()):
            raise ValueError("'columns' needs 'languages', and a different column for each of them")
        if self.file and "{pair}" in self.file and len(self.languages or ()) != 2:
            raise ValueError('{pair} needs the two languages, as in languages: [en, "{lang}"]')
        named = list(self.files or self.languages or [])
        for code in named:
            if not (self.each and code == "{lang}"):
                require_code(code)
        if len(set(named)) < len(named):
            raise ValueError("'languages' names a language twice")
        return self

    @model_validator(mode="after")
    def _check_public_name(self) -> Self:
        if self.version and not self.opus:
            raise ValueError("'version' goes with 'opus'")
        if not (self.opus or self.sacrebleu):
            return self
        if self.format or self.documents or self.folder or self.voices or self.encoding != "utf-8":
            raise ValueError("a public corpus takes no 'format', 'documents', 'folder', 'voices' or 'encoding'")
        if self.columns and (self.sacrebleu or self.each or isinstance(self.columns[0], int)):
            raise ValueError("here 'columns' gives OPUS's own code for each of 'languages', and takes no 'for'")
        if self.each and self.languages and "{lang}" not in self.languages:
            raise ValueError("with 'for', 'languages' names the other side, as in languages: [fr, \"{lang}\"]")
        if len(self.languages) < 2 if self.languages else self.opus and not self.each:
            raise ValueError("name the pairs: 'for: [de, fr]' has each with English, and 'languages: [de, fr]' one")
        return self


class Cleaning(Section):
    max_tokens: Annotated[int, Field(ge=1, le=4096)] = 256
    max_ratio: Annotated[float, Field(gt=1)] | None = 3.0
    duplicates: bool = True
    overlap: bool = True
    copies: bool = False
    wrong_language: bool = False
    min_similarity: Annotated[Annotated[float, Field(gt=0, lt=1)] | None, _UnlessUnset] = None
    encoder: Annotated[Annotated[str, Field(pattern="^hf:.")] | None, _UnlessUnset] = None


class Data(Section):
    root: Location = "."
    prepared: Location | None = None
    train: Annotated[list[Corpus], Field(min_length=1)]
    valid: list[Corpus] = []
    test: list[Corpus] = []
    hold_out: Annotated[int, Field(ge=0, le=100_000, strict=True)] = 0
    clean: Cleaning = Cleaning()

    @model_validator(mode="after")
    def _check_domains(self) -> Self:
        if any(corpus.domain for corpus in self.valid + self.test):
            raise ValueError("'domain' is for training corpora. To score with a domain, use evaluate --domain")
        return self


class Vocab(Section):
    size: Annotated[int, Field(ge=300, le=1_000_000)] = 16000
    kind: Literal["bpe", "unigram"] = "bpe"
    sample: Count = 200_000
    seed: Seed = 1
    words: Annotated[int, Field(ge=0, le=2_000_000)] = 200_000
    models: dict[Language, Location] = {}
