"""The sections `tasks`, `loss` and `train`: what is learnt, and how."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from m2scale.config.values import (
    Count,
    DirectionName,
    Languages,
    Location,
    Names,
    Positive,
    Probability,
    Section,
    Weight,
)


class Noise(Section):
    unit: Literal["piece", "word", "span"] = "piece"
    delete: Probability = 0.2
    mask: Probability = 0.1
    shuffle: Annotated[int, Field(ge=0)] = 3


class Tasks(Section):
    hub: Languages = []
    directions: Literal["hub", "all"] | Annotated[list[DirectionName], Field(min_length=1)] = "hub"
    denoise: Literal["dae", "rec", "none"] = "dae"
    denoise_hub: bool = True
    noise: Noise = Noise()
    pick: Literal["quota", "random"] = "quota"
    temperature: Annotated[float, Field(ge=0.1)] | None = None
    denoise_weight: Positive = 1.0
    denoise_size: Annotated[float, Field(gt=0, le=1)] = 0.3
    synthetic_ratio: Positive | None = None
    tag_synthetic: bool = False
    online: Literal["none", "direct", "hub"] = "none"
    monolingual: Literal["none", "backtranslation", "dual", "autoencoder", "unsupervised"] = "none"
    lexicon_batches: Annotated[int, Field(ge=0)] = 1000
    stand_ins: Probability = 0.1
    typos: Probability = 0.0
    split_pieces: Probability = 0.0
    adversarial: Probability = 0.0

    @model_validator(mode="after")
    def _check_denoising(self) -> Self:
        if self.denoise == "none" and (self.online != "none" or self.pick == "random"):
            raise ValueError("'online' and 'pick: random' use the rows of denoising, so 'denoise' cannot be none")
        if self.monolingual != "none" and (self.denoise == "none" or not self.denoise_hub):
            raise ValueError("'monolingual' uses the rows of denoising, the hub's too, so both must be on")
        return self


class Loss(Section):
    denoising: Positive = 1.0
    synthetic: Positive = 1.0
    alignment: Weight = 0.8
    consistency: Weight = 0.0
    stability: Weight = 0.0
    critic: Weight = 0.1
    discriminator: Weight = 0.1


class Train(Section):
    steps: Count = 50000
    batch_tokens: Count = 4096
    batches_per_step: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    micro_batch_tokens: Count | Literal["auto"] = "auto"
    optimizer: Literal["muon", "adamw"] = "muon"
    learning_rate: Positive = 0.002
    embedding_rate: Positive = 3.0
    warmup_steps: Annotated[int, Field(ge=0)] = 4000
    schedule: Literal["inverse_sqrt", "linear"] = "inverse_sqrt"
    muon_momentum: Probability = 0.9
    muon_decay: Weight = 0.1
    adam_betas: tuple[Probability, Probability] = (0.9, 0.98)
    adam_epsilon: Positive = 1e-8
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    clip_norm: Annotated[float, Field(ge=0)] = 1.0
    label_smoothing: Probability = 0.1
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    deterministic: bool = False
    start_alike: bool = True
    init_from: Location | None = None
    keep_languages: bool = True
    freeze: Names = []
    log_every: Count = 10
    checkpoint_every: Count = 1000
    keep_checkpoints: Count = 3
    validate_every: Count | None = None
    bleu_sentences: Annotated[int, Field(ge=0, le=10_000)] = 100
    best_by: Literal["loss", "bleu"] = "loss"
    patience: Count | None = None
    average: Count = 1
    max_skipped_steps: Count = 20
    profile: bool = False
    route_sentences: Annotated[int, Field(ge=0, le=100_000)] = 1000

    @model_validator(mode="after")
    def _check_model_selection(self) -> Self:
        if self.average > self.keep_checkpoints:
            raise ValueError(f"average ({self.average}) is more than keep_checkpoints ({self.keep_checkpoints})")
        if self.best_by == "bleu" and not self.bleu_sentences:
            raise ValueError("best_by is bleu, so bleu_sentences cannot be 0")
        return self
