"""Every setting, with its default and its limits. docs/config.md explains them."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

LANGUAGE_CODE = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,31}")

PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {"width": 64, "feed_forward": 256, "heads": 4, "encoder_layers": 2, "decoder_layers": 2},
    "small": {"width": 128, "feed_forward": 512, "heads": 4, "encoder_layers": 2, "decoder_layers": 2},
    "base": {"width": 256, "feed_forward": 1024, "heads": 8, "encoder_layers": 6, "decoder_layers": 6},
}
BRIDGE_PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {"layers": 1, "queries": 12},
    "small": {"layers": 2, "queries": 24},
    "base": {"layers": 3, "queries": 50},
}


def _language(code: str) -> str:
    if not LANGUAGE_CODE.fullmatch(code):
        raise ValueError(f"'{code}' is not a language code: use up to 32 letters, digits, '-' and '_', as in pt-BR")
    return code


def _direction(text: str) -> str:
    source, _, target = text.partition(":")
    if not (LANGUAGE_CODE.fullmatch(source) and LANGUAGE_CODE.fullmatch(target)) or source == target:
        raise ValueError(f"'{text}' is not a direction: write two different languages, as in de:fr")
    return text


def _line_slice(text: str) -> str:
    if not re.fullmatch(r"\d*:\d*(:([1-9]\d*)?)?", text):
        raise ValueError(f"'{text}' is not a slice of lines: write start:stop:step with no negative part, as in 0::3")
    return text


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"'{name}' is not a text encoding: use a name such as utf-8, utf-16 or cp1252") from None
    return name


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Language = Annotated[str, AfterValidator(_language)]
Direction = Annotated[str, AfterValidator(_direction)]
Location = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=1, le=10**12, strict=True)]
Size = Annotated[int, Field(ge=1, le=65536, strict=True)]
Layers = Annotated[int, Field(ge=1, le=128, strict=True)]
Seed = Annotated[int, Field(ge=0, lt=2**63, strict=True)]
Positive = Annotated[float, Field(gt=0)]
Probability = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, populate_by_name=True
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, given: Any) -> Any:
        """A section whose lines are all commented out is null in YAML."""
        if not isinstance(given, dict):
            return given
        sections = {
            name for name, field in cls.model_fields.items() if isinstance(field.default, Section | list | dict)
        }
        return {key: value for key, value in given.items() if value is not None or key not in sections}


class Corpus(Section):
    files: dict[str, Location] | None = None
    file: Location | None = None
    languages: list[str] | None = None
    format: Literal["tsv", "jsonl", "parquet", "tmx"] | None = None
    each: Annotated[list[Language] | None, BeforeValidator(_as_list), Field(alias="for", min_length=1)] = None
    lines: Annotated[str, AfterValidator(_line_slice)] = ":"
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    weight: Positive = 1.0

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if bool(self.files) == bool(self.file):
            raise ValueError("give either 'files' (one per language) or 'file' (TSV, JSON Lines, Parquet or TMX)")
        if self.files and (self.languages or self.format):
            raise ValueError("'languages' and 'format' go with 'file'; with 'files' the keys name the languages")
        named = list(self.files or self.languages or [])
        for code in named:
            if not (self.each and code == "{lang}"):
                _language(code)
        if len(set(named)) < len(named):
            raise ValueError("'languages' names a language twice")
        return self


class Cleaning(Section):
    max_tokens: Annotated[int, Field(ge=1, le=4096)] = 256
    max_ratio: Annotated[float, Field(gt=1)] | None = 3.0
    duplicates: bool = True
    overlap: bool = True
    copies: bool = False
    wrong_language: bool = False


class Data(Section):
    root: Location = "."
    prepared: Location | None = None
    train: Annotated[list[Corpus], Field(min_length=1)]
    valid: list[Corpus] = []
    test: list[Corpus] = []
    clean: Cleaning = Cleaning()


class Vocab(Section):
    size: Annotated[int, Field(ge=300, le=1_000_000)] = 16000
    kind: Literal["bpe", "unigram"] = "bpe"
    sample: Count = 200_000
    seed: Seed = 1
    models: dict[Language, Location] = {}


class Noise(Section):
    delete: Probability = 0.2
    mask: Probability = 0.1
    shuffle: Annotated[int, Field(ge=0)] = 3


class Tasks(Section):
    hub: Annotated[list[Language], BeforeValidator(_as_list)] = []
    directions: Literal["hub", "all"] | Annotated[list[Direction], Field(min_length=1)] = "hub"
    denoise: Literal["dae", "rec", "none"] = "dae"
    noise: Noise = Noise()
    temperature: Annotated[float, Field(ge=0.1)] | None = None
    denoise_weight: Positive = 1.0
    synthetic_ratio: Positive | None = None
    tag_synthetic: bool = False


class Bridge(Section):
    kind: Literal["tab", "sel", "none"] = "tab"
    layers: Layers
    queries: Size


class Model(Section):
    preset: Literal["tiny", "small", "base"] = "base"
    width: Size
    feed_forward: Size
    heads: Size
    encoder_layers: Layers
    decoder_layers: Layers
    dropout: Probability = 0.1
    tie_output: bool = False
    bridge: Bridge

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        preset = given["preset"] if str(given.get("preset")) in PRESETS else "base"
        bridge = given.get("bridge") or {}
        if isinstance(bridge, dict):
            bridge = BRIDGE_PRESETS[preset] | bridge
        return PRESETS[preset] | given | {"bridge": bridge}

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width ({self.width}) must be even and a multiple of heads ({self.heads})")
        return self


class Train(Section):
    steps: Count = 50000
    batch_tokens: Count = 4096
    batches_per_step: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    micro_batch_tokens: Count = 8192
    learning_rate: Positive = 0.002
    warmup_steps: Annotated[int, Field(ge=0)] = 4000
    schedule: Literal["inverse_sqrt", "linear"] = "inverse_sqrt"
    adam_betas: tuple[Probability, Probability] = (0.9, 0.98)
    adam_epsilon: Positive = 1e-8
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    clip_norm: Annotated[float, Field(ge=0)] = 1.0
    label_smoothing: Probability = 0.1
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    init_from: Location | None = None
    freeze: Annotated[list[str], BeforeValidator(_as_list)] = []
    log_every: Count = 10
    checkpoint_every: Count = 1000
    keep_checkpoints: Count = 3
    validate_every: Count | None = None
    patience: Count | None = None
    max_skipped_steps: Count = 20
    profile: bool = False


class Cluster(Section):
    workers: Annotated[int, Field(ge=1, le=16384, strict=True)] = 1
    device: Literal["auto", "cpu", "cuda"] = "auto"
    address: str | None = None
    cpus_per_worker: Size | None = None
    accelerator_type: str | None = None
    memory_gb: Positive | None = None
    min_workers: Count | None = None
    max_restarts: Annotated[int, Field(ge=0)] = 10
    wait: Annotated[float, Field(ge=0)] = 600.0
    timeout: Positive = 600.0
    deepspeed: Location | None = None

    @model_validator(mode="after")
    def _minimum_is_no_larger(self) -> Self:
        if self.min_workers and self.min_workers > self.workers:
            raise ValueError(f"min_workers ({self.min_workers}) is more than workers ({self.workers})")
        return self


class Tracking(Section):
    uri: str | None = None
    experiment: Annotated[str, Field(min_length=1, max_length=250)] = "m2scale"
    name: str | None = None
    tags: dict[Annotated[str, Field(pattern=r"^\w[\w. -]*$", max_length=250)], str] = {}


class Config(Section):
    run_dir: Location
    seed: Seed = 1
    data: Data
    vocab: Vocab = Vocab()
    tasks: Tasks = Tasks()
    model: Model = Model.model_validate({})
    train: Train = Train()
    cluster: Cluster = Cluster()
    tracking: Tracking = Tracking()

    def flat(self) -> dict[str, Any]:
        """The settings by dotted key. A list is one value."""
        return flatten(self.model_dump(mode="json", by_alias=True))


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
