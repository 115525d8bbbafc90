"""Prepared data as training sees it: a manifest, and the Arrow files that it names. docs/formats.md has the layout."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from m2scale import storage
from m2scale.config import Config
from m2scale.data.vocabulary import Vocabulary
from m2scale.errors import DamagedFileError
from m2scale.languages.coverage import Coverage
from m2scale.storage.stored_file import StoredFile

FORMAT = 1

# The longest row of each length bucket, end token included. Neighbours differ by about an eighth.
BUCKET_LENGTHS = np.unique(np.ceil(4 * 1.125 ** np.arange(61))).astype(np.int64)


class Shard(BaseModel):
    """The kept rows of one part of one corpus, for one pair or one language."""

    corpus: int  # its place in the config's list
    index: str  # file of row numbers, ordered by bucket
    buckets: list[int]  # rows in each length bucket, up to the last that has any
    columns: dict[str, str]  # each language's file of tokens, which all of the part's shards share
    tokens: dict[str, int]

    @property
    def rows(self) -> int:
        return sum(self.buckets)


class VocabularyEntry(BaseModel):
    file: str
    digest: str
    size: int


class Manifest(BaseModel):
    format: int = FORMAT
    store: str = ""  # the folder that file names start at
    settings: str  # a hash of the settings that shaped it
    coverage: Coverage
    vocabularies: dict[str, VocabularyEntry]
    train: dict[str, list[Shard]]  # by view
    valid: dict[str, list[Shard]]
    lexicons: dict[str, str] = {}  # by pair, for tasks.monolingual: unsupervised
    chosen_vocab_size: int | None = None  # vocab.size, where the config left it to be chosen from the text

    @property
    def vocabulary_sizes(self) -> dict[str, int]:
        return {language: entry.size for language, entry in self.vocabularies.items()}

    @property
    def longest_row(self) -> int:
        """The most tokens that a training sentence has, rounded up to its bucket."""
        return int(BUCKET_LENGTHS[max(len(shard.buckets) for shards in self.train.values() for shard in shards) - 1])

    def vocabulary(self, language: str) -> Vocabulary:
        return Vocabulary(read_hashed(storage.join(self.store, self.vocabularies[language].file)))

    def was_made_for(self, config: Config, coverage: Coverage) -> bool:
        return (self.settings, self.coverage) == (settings_digest(config), coverage)

    def fingerprints(self) -> dict[str, str]:
        """Hashes of the content, by the config key that it comes from. File names are hashes already."""
        parts = {"vocab": "vocabularies", "data.train": "train", "data.valid": "valid"}
        return {key: storage.digest(self.model_dump_json(include={part}).encode()) for key, part in parts.items()}

    def save(self, config: Config) -> None:
        """Write the manifest. It omits the path of a store inside run_dir, so that run_dir can be moved."""
        content = self.model_dump_json(exclude=None if config.data.prepared else {"store"})
        storage.write_bytes(_manifest_file(config.run_dir), content.encode())

    @classmethod
    def load(cls, run_dir: str) -> "Manifest | None":
        if not storage.exists(file := _manifest_file(run_dir)):
            return None
        return cls.model_validate({"store": storage.parent(file)} | storage.read_versioned(file, FORMAT))


def settings_digest(config: Config) -> str:
    joint = "".join(str(group.languages) for group in config.model.groups.values() if "embedding" in group.share)
    joint += f"{config.model.pack.new_pieces} more" if config.model.pack else ""
    if (pack := config.model.pack) and (pack.traits.has_context_encoder or pack.is_source):
        joint += f"{pack.kind} {pack.encoder} {pack.pixels}"
    unused = None if config.data.hold_out else {"data": {"hold_out"}}  # data from before that setting keeps its hash
    return storage.digest(config.model_dump_json(include={"data", "vocab"}, exclude=unused).encode() + joint.encode())


def store_of(config: Config) -> str:
    return config.data.prepared or storage.join(config.run_dir, "data")


def _manifest_file(run_dir: str) -> str:
    return storage.join(run_dir, "data", "manifest.json")


def is_intact(path: str, name: str) -> bool:
    """Whether a prepared file's content matches the hash in its name."""
    return storage.file_digest(path) == Path(name).stem


def read_table(store: str, name: str) -> pa.Table:
    """An Arrow file, memory-mapped. A remote one is first cached on this machine, and its hash is checked.

    A local one is not checked here, since `prepare` has done that.
    """
    location = storage.join(store, name)
    try:
        path = storage.local_copy(location)
        if storage.is_remote(store) and not is_intact(path, name):
            storage.remove(path)
            raise pa.ArrowInvalid("its content does not match its hash")
        return pa.ipc.open_file(pa.memory_map(path)).read_all()
    except (pa.ArrowInvalid, FileNotFoundError) as error:
        raise DamagedFileError(f"{location} is damaged or missing ({error}). Delete it, and run this again.") from None


def read_hashed_table(location: str) -> pa.Table:
    """An Arrow file that is named by its hash, read whole."""
    return pa.ipc.open_file(pa.BufferReader(read_hashed(location))).read_all()


def read_hashed(location: str) -> bytes:
    return StoredFile(name=storage.file_name(location), digest=Path(location).stem).read(storage.parent(location))


@lru_cache(maxsize=8192)  # well under the system's limit on memory maps
def row_index(store: str, name: str, column: str = "row") -> np.ndarray:
    return read_table(store, name)[column].chunk(0).to_numpy()


@lru_cache(maxsize=8192)
def token_column(store: str, name: str) -> tuple[np.ndarray, np.ndarray]:
    """(offsets, tokens): row i is tokens[offsets[i] : offsets[i + 1]]."""
    column = read_table(store, name)["tokens"].chunk(0)
    if pa.types.is_fixed_size_list(kind := column.values.type):  # each "token" is a frame of features
        return column.offsets.to_numpy(), column.values.values.to_numpy().reshape(-1, kind.list_size)
    return column.offsets.to_numpy(), column.values.to_numpy()
