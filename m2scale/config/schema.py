"""Every setting, with its default and its limits. docs/config.md explains them."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from m2scale.config.imported import Imported
from m2scale.config.pack import Pack
from m2scale.config.presets import BIG_TRAINING, BRIDGE_LAYERS, FIXED_QUERIES, METHODS, SIZES, with_defaults
from m2scale.config.values import (
    Count,
    DirectionName,
    Encoding,
    Label,
    Language,
    Languages,
    Layers,
    LineSlice,
    Location,
    Name,
    Names,
    Positive,
    Probability,
    Section,
    Seed,
    Size,
    Weight,
    require_code,
)
from m2scale.pack_kind import NO_PACK, PackKind, all_kinds

MAX_BEAM = 64
MAX_DOMAIN_TAGS = 200
_NUCLEUS_CANDIDATES = 256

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


class Generation(Section):
    method: Literal["beam", "greedy", "top-k", "nucleus", "noised-beam"] = "beam"
    beam: Annotated[int, Field(ge=1, le=MAX_BEAM)] = 4
    top_k: Annotated[int, Field(ge=1, le=1000)] = 10
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.9
    via: Language | None = None
    decoder: Name | None = None
    seed: Seed = 1

    @property
    def hypotheses(self) -> int:
        return self.beam if self.method.endswith("beam") else 1

    @property
    def sampling(self) -> tuple[int, float] | None:
        """The top-k and top-p of a sampling method, or None for a search."""
        return {"top-k": (self.top_k, 1.0), "nucleus": (_NUCLEUS_CANDIDATES, self.top_p)}.get(self.method)


class Filters(Section):
    min_score: Annotated[float, Field(le=0)] | None = None
    min_round_trip: Annotated[float, Field(ge=0, le=100)] | None = None
    max_ratio: Annotated[float, Field(gt=1)] = 3.0


class SyntheticData(Section):
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"
    generation: Generation = Generation()
    filters: Filters = Filters()


class Backtranslate(SyntheticData):
    rounds: Annotated[int, Field(ge=0, le=100)] = 0
    directions: list[DirectionName] = []
    forward: bool = False
    teacher: Location | None = None


class CompletePairs(Section):
    rounds: Annotated[int, Field(ge=0, le=100)] = 0
    steps: Count | None = None
    learning_rate: Positive | None = None
    partners: Languages = []
    beam: Annotated[int, Field(ge=1, le=MAX_BEAM)] = 3
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"
    filters: Filters = Filters()


class Distil(SyntheticData):
    teachers: dict[DirectionName, Location] = {}


class Addition(Section):
    train_bridge: bool = False
    adapter: Size | None = None
    rank: Size = 32
    related: dict[Language, Language] = {}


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
    def _check_min_workers(self) -> Self:
        if self.min_workers and self.min_workers > self.workers:
            raise ValueError(f"min_workers ({self.min_workers}) is more than workers ({self.workers})")
        return self


class Tracking(Section):
    uri: str | None = None
    experiment: Annotated[str, Field(min_length=1, max_length=250)] = "m2scale"
    name: str | None = None
    log_text: bool = False
    registered: Annotated[Label | None, Field(alias="register")] = None
    tags: dict[Annotated[str, Field(pattern=r"^\w[\w. -]*$", max_length=250)], str] = {}


Method = Literal["flexible", "fixed", "published", "imported"]


@dataclass(frozen=True)
class Automatic:
    """The dotted keys of a config whose values are m2scale's to choose."""

    left_out: frozenset[str] = frozenset()
    pending: frozenset[str] = frozenset()  # those of them that still have the schema's default
    chosen: frozenset[str] = frozenset()  # those that have been chosen, and not kept from a checkpoint


class Config(Section):
    run_dir: Location
    seed: Seed = 1
    method: Method = "flexible"
    data: Data
    vocab: Vocab = Vocab()
    tasks: Tasks = Tasks()
    model: Model = Model.model_validate({})
    loss: Loss = Loss()
    train: Train = Train()
    complete_pairs: CompletePairs = CompletePairs()
    backtranslate: Backtranslate = Backtranslate()
    distil: Distil = Distil()
    addition: Addition = Addition()
    cluster: Cluster = Cluster()
    tracking: Tracking = Tracking()
    _automatic: Automatic = PrivateAttr(Automatic())

    @property
    def automatic(self) -> Automatic:
        """A copy of the config keeps this. One that is made from its dump has nothing left to choose."""
        return self._automatic

    def with_automatic(self, automatic: Automatic) -> Self:
        copy = self.model_copy()
        copy._automatic = automatic
        return copy

    @model_validator(mode="before")
    @classmethod
    def _fill_from_method(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if isinstance(given.get("model"), dict) and given["model"].get("preset") == "big":
            given = with_defaults(given, BIG_TRAINING)
        return with_defaults(given, METHODS.get(str(given.get("method", "flexible")), {}))

    @property
    def domain_tags(self) -> list[str]:
        """All the domain tags. A tag's position decides its tokens, so a starting model's come first."""
        return list(dict.fromkeys([*self.model.domain_tags, *filter(None, (each.domain for each in self.data.train))]))

    @model_validator(mode="after")
    def _check_packs_and_tags(self) -> Self:
        if len(self.domain_tags) > MAX_DOMAIN_TAGS:
            raise ValueError(f"data.train has over {MAX_DOMAIN_TAGS} domains, the limit")
        if self.model.pack and (self.domain_tags != self.model.domain_tags or self.backtranslate.rounds):
            raise ValueError("model.pack takes neither new 'domain' tags nor backtranslate.rounds")
        self.model.pack_kind.check(self)
        return self

    @model_validator(mode="after")
    def _check_imported_tasks(self) -> Self:
        if not self.model.imported:
            return self
        if not self.train.init_from:
            raise ValueError("model.imported is written by m2scale import. Name the imported model in train.init_from")
        unsupported = {
            "tasks.stand_ins": self.tasks.stand_ins,
            "tasks.split_pieces": self.tasks.split_pieces,
            "tasks.adversarial": self.tasks.adversarial,
            "tasks.tag_synthetic": self.tasks.tag_synthetic,
            "tasks.online": self.tasks.online != "none",
            "tasks.monolingual": self.tasks.monolingual != "none",
            "loss.consistency": self.loss.consistency,
            "loss.stability": self.loss.stability,
            "a corpus's 'domain'": self.domain_tags,
        }
        if used := [key for key, value in unsupported.items() if value]:
            raise ValueError(f"{used[0]} cannot be used with an imported model. Leave it out")
        return self

    def flat(self) -> dict[str, Any]:
        """The settings by dotted key. A list is one value."""
        return flatten(self.model_dump(mode="json", by_alias=True))


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
