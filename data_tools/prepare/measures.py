"""What cleaning needs to know about each sentence: its hash, its length and its language."""

import hashlib

import numpy as np
import pyarrow as pa

from data_tools.prepare.parts import text_column
from data_tools.prepare.store import Result, Store
from m2scale.data.vocabulary import normalize
from m2scale.languages.identify import is_wrong_language
from m2scale.languages.length import letters


def normalized_text(store: Store, part: str, language: str) -> list[str]:
    return [normalize(text) for text in store.table(part)[text_column(language)].to_pylist()]


def measure(store: Store, part: str, language: str, identify: bool) -> Result:
    texts = normalized_text(store, part, language)
    hashes = b"".join([hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts])
    columns = {
        "hash": np.frombuffer(hashes, np.uint64),
        "letters": pa.array(map(letters, texts), pa.int32(), size=len(texts)),
        "foreign": np.array([identify and is_wrong_language(text, language) for text in texts]),
    }
    return {"files": [store.put_table("measures", columns)]}
