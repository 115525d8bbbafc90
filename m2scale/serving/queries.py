"""What a request may hold. LibreTranslate's clients send JSON, a form or a multipart form, and all mean the same."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import parse_qsl

from fastapi import HTTPException, Request
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from starlette.datastructures import UploadFile

from m2scale.errors import suggestion

MAX_ALTERNATIVES = 10


def _from_json(value: Any) -> Any:
    return json.loads(value or "{}") if isinstance(value, str) else value


class Keyed(BaseModel):
    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    api_key: str | None = None


class Detection(Keyed):
    q: str


class Wish(Keyed):
    source: str
    target: str
    glossary: Annotated[dict[str, str], BeforeValidator(_from_json)] = {}
    domain: str | None = None
    decoder: str | None = None


class TextWish(Wish):
    q: str | list[str]
    format: Literal["text", "html"] = "text"
    alternatives: Annotated[int, Field(ge=0, le=MAX_ALTERNATIVES)] = 0


class FileWish(Wish):
    file: UploadFile


class StreamWish(Wish):
    wait: int | str = 3


class Words(Keyed):
    q: str = ""
    end: bool = False  # of the sentence


Q = TypeVar("Q", bound=Keyed)


async def read_query(request: Request, kind: type[Q], limit: int) -> Q:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise HTTPException(413, f"A request may have {limit:,} bytes.")
    with _explained(kind):
        return _validated(await _fields(request, bytes(body)), kind)


def read_message(text: str | bytes, kind: type[Q]) -> Q:
    with _explained(kind):
        return _validated(json.loads(text), kind)


def _validated(fields: Any, kind: type[Q]) -> Q:
    json.dumps(fields, ensure_ascii=False, default=str).encode()  # JSON can spell half a character
    return kind.model_validate(fields)


@contextmanager
def _explained(kind: type[Keyed]) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        name = f"{next(iter(problem['loc']), 'The body')!s:.40}"
        if problem["type"] == "extra_forbidden":
            raise HTTPException(400, f"There is no field '{name}'. {suggestion(name, kind.model_fields)}") from None
        raise HTTPException(400, f"{name}: {problem['msg']}.") from None
    except UnicodeError:
        raise HTTPException(400, "The body must be UTF-8.") from None
    except (ValueError, TypeError, RecursionError):
        raise HTTPException(400, "The body is not a JSON object.") from None


async def _fields(request: Request, body: bytes) -> dict[str, Any]:
    """A field that comes several times is a list."""

    async def receive() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    content_type, given = request.headers.get("content-type", ""), defaultdict(list)
    if "json" in content_type:
        return dict(request.query_params) | json.loads(body)
    if content_type.startswith("multipart/"):
        pairs: list[Any] = (await Request(request.scope, receive).form(max_part_size=len(body))).multi_items()
    else:
        pairs = parse_qsl(body.decode(), True, errors="strict")
    for name, value in pairs:
        given[name].append(value)
    return dict(request.query_params) | {name: own[0] if len(own) == 1 else own for name, own in given.items()}
