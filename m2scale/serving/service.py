"""What the routes do."""

import asyncio
import queue
import secrets
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from fastapi import HTTPException, Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from m2scale.errors import DamagedFileError, UserError
from m2scale.inference.translator import Translator
from m2scale.languages.direction import Direction
from m2scale.languages.identify import likely_languages
from m2scale.search.beam import Search
from m2scale.serving.batcher import Answer, Batcher
from m2scale.serving.metrics import Metrics
from m2scale.serving.queries import FileWish, Keyed, Q, Wish, read_query

_DETECTED_CHARACTERS = 2000


@dataclass(frozen=True)
class Settings:
    beam: int | None
    api_key: str | None
    max_request_bytes: int
    max_waiting: int
    max_file_bytes: int = 5 << 20
    origins: list[str] = field(default_factory=list)  # whose pages may call the server
    glossaries: Mapping[Direction | None, Mapping[str, str]] = field(default_factory=dict)  # None: for any direction
    domain: str | None = None  # unless a request names its own
    decoder: str | None = None  # likewise


class Service:
    def __init__(self, translator: Translator, settings: Settings) -> None:
        self.translator, self.settings = translator, settings
        self._batcher = Batcher(translator, settings.beam, settings.max_waiting)
        self.metrics = Metrics(waiting=self._batcher.__len__)

    async def query(self, request: Request, kind: type[Q], limit: int | None = None) -> Q:
        query = await read_query(request, kind, limit or self.settings.max_request_bytes)
        self.admit(query)
        return query

    def admit(self, query: Keyed) -> None:
        key = self.settings.api_key
        if key and not secrets.compare_digest((query.api_key or "").encode(), key.encode()):
            raise HTTPException(403, "The api_key is missing or wrong.")
        named = {query.target, *({query.source} - {"auto"})} if isinstance(query, Wish) else set()
        spoken = self.translator._model.folder.spoken
        if isinstance(query, Wish) and query.source in spoken and not isinstance(query, FileWish):
            raise HTTPException(400, f"{query.source} takes a recording. Upload it to /translate_file.")
        readable = set(self.translator.sources) - {query.target} if isinstance(query, Wish) else set()
        if unknown := named - {*self.translator.languages, *readable}:
            raise HTTPException(400, f"{min(unknown)!r:.40} is not supported. /languages lists those that are.")

    def glossary(self, source: str, target: str) -> Mapping[str, str] | None:
        return self.settings.glossaries.get(Direction(source, target), self.settings.glossaries.get(None))

    async def detect(self, text: str) -> list[dict[str, Any]]:
        """The model's languages, the likeliest first."""
        arguments = text[:_DETECTED_CHARACTERS], self.translator.languages, self.translator._pieces
        ranked = await run_in_threadpool(likely_languages, *arguments)
        return [{"confidence": round(100 * chance, 1), "language": code} for code, chance in ranked]

    async def translate(
        self, request: Request, wish: Wish, lines: list[str], alternatives: int = 0
    ) -> tuple[Answer, dict[str, Any] | None]:
        """With the language that was detected, if the wish left it open."""
        detected = (await self.detect(" ".join(lines)))[0] if wish.source == "auto" else None
        source, beam = detected["language"] if detected else wish.source, self.settings.beam
        if detected and source == wish.target:
            return [[line] for line in lines], detected
        own = self.glossary(source, wish.target)
        options = {
            "n_best": alternatives + 1,
            "beam": max(beam or Search.beam, alternatives + 1) if alternatives else beam,
            "glossary": {**(own or {}), **wish.glossary} if wish.glossary else own,
            "domain": wish.domain or self.settings.domain,
            "decoder": wish.decoder or self.settings.decoder,
        }
        self.metrics.characters.labels(source, wish.target).inc(sum(map(len, lines)))
        try:
            answer = self._batcher.submit(lines, source, wish.target, **options)
            return await _unless_client_leaves(request, answer), detected
        except queue.Full:
            raise HTTPException(
                429, f"{self.settings.max_waiting} requests are waiting.", {"Retry-After": "1"}
            ) from None
        except UserError as error:
            raise HTTPException(500 if isinstance(error, DamagedFileError) else 400, str(error)) from None


async def _unless_client_leaves(request: Request, answer: Future[Answer]) -> Answer:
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
