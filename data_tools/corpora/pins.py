"""Records which version of a public corpus or model some prepared data began with, so that "the latest" stays put."""

import json
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from m2scale import storage
from m2scale.errors import DamagedFileError

T = TypeVar("T")

FOLDER = "pins"


def pin_name(*request: Any) -> str:
    """The file in which the answer to a request is recorded."""
    return f"{FOLDER}/{storage.digest(json.dumps(request).encode())}.json"


def read_pin(store: str, name: str, kind: type[T]) -> T | None:
    if not storage.exists(file := storage.join(store, name)):
        return None
    try:
        return TypeAdapter(kind).validate_json(storage.read_bytes(file))
    except ValidationError:
        raise DamagedFileError(f"{file} is damaged. Delete it, and the version is looked up again.") from None


def write_pin(store: str, name: str, answer: Any) -> None:
    if not storage.exists(file := storage.join(store, name)):
        storage.write_bytes(file, TypeAdapter(type(answer)).dump_json(answer, indent=1))
