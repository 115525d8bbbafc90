"""A multilingual Sentence Transformers model, which embeds a sentence near its translations."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from ruamel.yaml import YAML, YAMLError

from data_tools.corpora.pins import pin_name, read_pin, write_pin
from m2scale.errors import UserError, brief, require_extra
from m2scale.languages.codes import is_language, plain_language
from m2scale.media.hub import Snapshot, import_transformers

DEFAULT_ENCODER = "hf:sentence-transformers/LaBSE"

_BATCH_TOKENS = {"cpu": 1024, "cuda": 32768}
_MAX_CHARACTERS = 10_000  # past any encoder's window, and so not worth tokenizing
_FRONT_MATTER = re.compile(r"\s*---\n(.*?)\n---", re.DOTALL)


def require_library() -> None:
    require_extra("similarity", "data.clean.min_similarity", "sentence_transformers")


class SentenceEncoder(BaseModel):
    """One version of a model. Its dump is part of the key under which similarities are stored."""

    model_config = ConfigDict(frozen=True)

    name: str
    revision: str
    languages: tuple[str, ...]  # those that its model card lists, if any
    device: str = Field(default="auto", exclude=True)

    @classmethod
    def pinned(cls, name: str, store: str, device: str) -> Self:
        """A hub's model at the commit that this prepared data began with, or a folder as it is now."""
        if Snapshot(name).is_folder:
            encoder = cls._newest(name)
        else:
            encoder = read_pin(store, pin := pin_name("encoder", name), cls) or cls._newest(name)
            write_pin(store, pin, encoder)
        return encoder.model_copy(update={"device": device})

    @classmethod
    def _newest(cls, name: str) -> Self:
        import_transformers(name, "similarity")
        snapshot = Snapshot.resolve(name)
        return cls(name=name, revision=snapshot.revision(), languages=_listed_languages(snapshot))

    def knows(self, language: str) -> bool:
        """A model whose card lists no languages is taken to know them all."""
        return not self.languages or plain_language(language) in map(plain_language, self.languages)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, width], of unit length. A text that is repeated is embedded once."""
        model, texts = _load(self), [text[:_MAX_CHARACTERS] for text in texts]
        distinct, vectors = list(dict.fromkeys(texts)), dict[str, np.ndarray]()
        for batch in _batches(distinct, _lengths(model, distinct), _BATCH_TOKENS[model.device.type]):
            found = model.encode(batch, batch_size=len(batch), normalize_embeddings=True, show_progress_bar=False)
            vectors.update(zip(batch, found, strict=True))
        return np.stack([vectors[text] for text in texts], dtype=np.float32)


def _listed_languages(snapshot: Snapshot) -> tuple[str, ...]:
    from transformers.utils import cached_file

    try:
        card = cached_file(
            snapshot.path, "README.md", revision=snapshot.commit, _raise_exceptions_for_missing_entries=False
        )
    except OSError as error:
        raise UserError(f"Cannot read the model card of {snapshot.name}: {brief(error)}") from None
    header = _FRONT_MATTER.match(Path(card).read_text("utf-8-sig", "replace")) if card else None
    try:  # as YAML 1.2, since the hub's own parser reads Norwegian's `no` as false
        fields = YAML(typ="safe", pure=True).load(header[1]) if header else None
    except YAMLError:
        return ()
    lists = [fields.get(key) for key in ("language", "language_bcp47")] if isinstance(fields, dict) else []
    codes = (str(code) for each in lists if each for code in (each if isinstance(each, list) else [each]))
    return tuple(filter(is_language, codes))


@lru_cache(maxsize=1)
def _load(encoder: SentenceEncoder) -> Any:
    import_transformers(encoder.name, "similarity")
    from sentence_transformers import SentenceTransformer

    from m2scale.kernels.hardware import choose_device, tune_for

    snapshot, device = Snapshot.resolve(encoder.name, encoder.revision), choose_device(encoder.device)
    tune_for(device)
    try:
        model = SentenceTransformer(
            snapshot.path, device=str(device), revision=snapshot.commit, local_files_only=snapshot.is_folder
        )
    except Exception as error:  # the hub, each tokenizer and each format of weights raise their own
        raise UserError(f"Cannot load {encoder.name} as a sentence encoder: {brief(error)}") from None
    return model.half() if device.type == "cuda" else model


def _lengths(model: Any, texts: list[str]) -> list[int]:
    """In tokens. The library sorts by characters, which leaves more padding."""
    if not callable(model.tokenizer):  # a static embedding, which pads nothing
        return [1] * len(texts)
    return list(map(len, model.tokenizer(texts, truncation=True, max_length=model.max_seq_length)["input_ids"]))


def _batches(texts: list[str], lengths: list[int], tokens: int) -> Iterator[list[str]]:
    """Texts of like length, the longest first, so that a lack of memory shows at once."""
    order, start = sorted(range(len(texts)), key=lambda n: -lengths[n]), 0
    while start < len(order):
        count = max(1, tokens // max(1, lengths[order[start]]))
        yield [texts[n] for n in order[start : start + count]]
        start += count
