"""The routes."""

import asyncio
import json
import queue
import secrets
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qsl

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse, Response
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from m2scale.errors import UserError
from m2scale.inference.translator import Translator
from m2scale.serving.batcher import Batcher


@dataclass(frozen=True)
class Settings:
    beam: int
    api_key: str | None
    max_request_bytes: int
    max_waiting: int


class _Query(BaseModel):
    q: str | list[str]
    source: str
    target: str
    format: Literal["text"] = "text"
    api_key: str | None = None


def build_app(translator: Translator, settings: Settings) -> FastAPI:
    app = FastAPI(title="m2scale", docs_url=None, redoc_url=None, openapi_url=None)
    batcher, page = Batcher(translator, settings.beam, settings.max_waiting), Path(__file__).with_name("page.html")

    @app.exception_handler(HTTPException)
    async def as_libretranslate_error(_: Request, error: HTTPException) -> JSONResponse:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def to_nobody(_: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=499)

    @app.get("/", response_class=HTMLResponse)
    async def try_it() -> str:
        return page.read_text()

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.api_route("/languages", methods=["GET", "POST"])
    async def languages() -> list[dict[str, Any]]:
        codes = translator.languages
        return [{"code": code, "name": code, "targets": [other for other in codes if other != code]} for code in codes]

    @app.post("/translate")
    async def translate(request: Request) -> dict[str, Any]:
        query = await _read_query(request, settings.max_request_bytes)
        if settings.api_key and not secrets.compare_digest((query.api_key or "").encode(), settings.api_key.encode()):
            raise HTTPException(403, "The api_key is missing or wrong.")
        if unknown := {query.source, query.target} - set(translator.languages):
            raise HTTPException(400, f"{min(unknown)!r:.40} is not supported. /languages lists those that are.")
        texts = [text.split("\n") for text in ([query.q] if isinstance(query.q, str) else query.q)]
        try:
            answer = batcher.submit([line for lines in texts for line in lines], query.source, query.target)
            translated = iter(await _unless_client_leaves(request, answer))
        except queue.Full:
            raise HTTPException(429, f"{settings.max_waiting} requests are waiting.", {"Retry-After": "1"}) from None
        except UserError as error:
            raise HTTPException(500, str(error)) from None
        results = ["\n".join([next(translated) for _ in lines]) for lines in texts]
        return {"translatedText": results[0] if isinstance(query.q, str) else results}

    return app


async def _unless_client_leaves(request: Request, answer: Future[list[str]]) -> list[str]:
    working = asyncio.wrap_future(answer)
    leaving: asyncio.Future[Any] = asyncio.ensure_future(request.receive())  # all that can come after the body
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


async def _read_query(request: Request, limit: int) -> _Query:
    """From JSON or from a form, as LibreTranslate's clients send both."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise HTTPException(413, f"A request may have {limit:,} bytes.")
    try:
        if "json" not in request.headers.get("content-type", ""):
            body = json.dumps(
                dict(request.query_params) | dict(parse_qsl(body.decode(), True, errors="strict"))
            ).encode()
        return _Query.model_validate_json(body)
    except ValidationError as error:
        problem = error.errors()[0]
        raise HTTPException(400, f"{next(iter(problem['loc']), 'The body')}: {problem['msg']}.") from None
    except UnicodeError:
        raise HTTPException(400, "The body must be UTF-8.") from None
