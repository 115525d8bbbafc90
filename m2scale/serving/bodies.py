"""Parses a request's body. LibreTranslate's clients send JSON, a form or a multipart form, and all mean the same."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from fastapi import HTTPException, Request
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool

from m2scale.errors import suggestion
from m2scale.serving.schemas import BaseRequest

_CHUNK_BYTES = 8192  # of a multipart form, parsed between two visits to the event loop

R = TypeVar("R", bound=BaseRequest)


def is_multipart(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/")


def format_size(size: int) -> str:
    """As in 5 MB, 256 KB or 900 bytes."""
    scale, unit = (1 << 20, "MB") if size >= 1 << 20 else (1 << 10, "KB") if size >= 1 << 10 else (1, "bytes")
    return f"{round(size / scale, 1):g} {unit}"


async def read_body(request: Request, schema: type[R], limit: int, too_large: str) -> R:
    """The validated fields. A body of over `limit` bytes gets status 413, with the message `too_large`."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise HTTPException(413, too_large)

    def parse() -> dict[str, Any]:
        if "json" in request.headers.get("content-type", "").lower():
            return json.loads(body)
        return _grouped(parse_qsl(body.decode(), keep_blank_values=True, errors="strict"))

    with _as_bad_request(schema):
        fields = await (_parse_multipart(request, bytes(body)) if is_multipart(request) else run_in_threadpool(parse))
        return await run_in_threadpool(_validated, dict(request.query_params) | fields, schema)


def read_message(text: str | bytes, schema: type[R]) -> R:
    """The validated fields of a WebSocket's JSON message."""
    with _as_bad_request(schema):
        return _validated(json.loads(text), schema)


async def _parse_multipart(request: Request, body: bytes) -> dict[str, Any]:
    starts = iter(range(0, len(body), _CHUNK_BYTES))

    async def receive() -> dict[str, Any]:
        await asyncio.sleep(0)  # the parser runs on the event loop, and is slow on content that resembles a boundary
        end = (start := next(starts, len(body))) + _CHUNK_BYTES
        return {"type": "http.request", "body": body[start:end], "more_body": end < len(body)}

    return _grouped((await Request(request.scope, receive).form(max_part_size=len(body))).multi_items())


def _grouped(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A form's fields. One that comes several times is a list."""
    fields = defaultdict(list)
    for name, value in pairs:
        fields[name].append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}


def _validated(fields: Any, schema: type[R]) -> R:
    json.dumps(fields, ensure_ascii=False, default=str).encode()  # JSON can spell a lone surrogate
    return schema.model_validate(fields)


@contextmanager
def _as_bad_request(schema: type[BaseRequest]) -> Iterator[None]:
    """Turns an error of parsing or validation into status 400, with a message that names the field."""
    try:
        yield
    except ValidationError as error:
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        name = f"{next(iter(problem['loc']), 'The body')!s:.40}"
        if problem["type"] == "extra_forbidden":
            raise HTTPException(400, f"There is no field '{name}'. {suggestion(name, schema.model_fields)}") from None
        raise HTTPException(400, f"{name}: {problem['msg']}.") from None
    except UnicodeError:
        raise HTTPException(400, "The body must be UTF-8.") from None
    except (ValueError, TypeError, RecursionError):
        raise HTTPException(400, "The body is not a JSON object or a form.") from None
