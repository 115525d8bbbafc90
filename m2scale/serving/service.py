"""The model behind the routes: it admits requests, detects languages and queues translations."""

import asyncio
import queue
import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from fastapi import HTTPException, Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from m2scale.errors import UserError
from m2scale.inference.options import DecodeOptions
from m2scale.inference.translator import Translator
from m2scale.languages.codes import is_language, nearest_code
from m2scale.languages.direction import Direction
from m2scale.languages.identify import is_identifiable
from m2scale.search.beam import Search
from m2scale.serving.batcher import TURN_TOKENS, Batcher, Candidates, split_into_turns
from m2scale.serving.bodies import R, format_size, is_multipart, read_body
from m2scale.serving.detection import Detection, detect
from m2scale.serving.metrics import Metrics
from m2scale.serving.schemas import AUTO, BaseRequest, FileRequest, TranslationRequest
from m2scale.text import pivot
from m2scale.text.glossary import Glossary
from m2scale.text.pipeline import best_joined

MAX_LINES = 200_000
_SMALL_BYTES, _ITEMS_AT_ONCE = 32 << 10, 200
_MAX_TOKEN_CHARACTERS = 8  # on average; a line that is longer than a turn of such tokens is cut without counting

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Settings:
    """The options of `m2scale serve`."""

    beam: int | None
    api_key: str | None
    max_request_bytes: int
    max_waiting: int
    max_file_bytes: int = 5 << 20
    origins: list[str] = field(default_factory=list)  # whose pages may call the server
    glossaries: Mapping[Direction | None, Glossary] = field(default_factory=dict)  # None: for any direction
    domain: str | None = None  # unless a request names its own
    decoder: str | None = None  # likewise
    via: str = "auto"  # likewise

    @property
    def file_limit_message(self) -> str:
        return f"The file is too large: this server takes up to {format_size(self.max_file_bytes)}. Split it."


class _Decoding(NamedTuple):
    """How a request is translated. Requests that agree on it can share a batch."""

    source: str
    target: str
    options: DecodeOptions


class Service:
    def __init__(self, translator: Translator, settings: Settings) -> None:
        self.translator, self.settings = translator, settings
        self._batcher = Batcher(self._translate_batch, settings.max_waiting)
        self._large_work = ThreadPoolExecutor(1)
        self.metrics = Metrics(waiting=self._batcher.__len__)

    @property
    def speech_sources(self) -> list[str]:
        """The sources that take recordings."""
        return self.translator.router.folder.spoken

    async def read(self, request: Request, schema: type[R]) -> R:
        """The fields of an HTTP request, once it is within the size limits and has been admitted."""
        limit = self.settings.max_request_bytes
        too_large = f"The text is too long: this server takes up to {format_size(limit)}. Send less at once, or a file."
        if schema is FileRequest and is_multipart(request):
            limit, too_large = limit + self.settings.max_file_bytes, self.settings.file_limit_message
        return self.admit(await read_body(request, schema, limit, too_large))

    def admit(self, fields: R) -> R:
        """Checks the API key and the languages, and replaces each language code with the model's own."""
        self._check_key(fields)
        if isinstance(fields, TranslationRequest):
            fields.target = self._model_code(fields.target, [])
            fields.source = self._model_code(fields.source, [AUTO, *self.translator.sources])
            fields.via = fields.via and self._model_code(fields.via, [pivot.AUTO, pivot.DIRECT])
            if fields.source in self.speech_sources and not isinstance(fields, FileRequest):
                raise HTTPException(400, f"{fields.source} takes a recording. Upload it to /translate_file.")
        return fields

    def _check_key(self, fields: BaseRequest) -> None:
        # Clients such as Dialect recognise these two messages by their exact words.
        if (key := self.settings.api_key) and not fields.api_key:
            raise HTTPException(403, "Please contact the server operator to obtain an API key")
        if key and not secrets.compare_digest((fields.api_key or "").encode(), key.encode()):
            raise HTTPException(403, "Invalid API key")

    def _model_code(self, code: str, others: list[str]) -> str:
        """The model's name for a language: de for DE or de-AT, and deu_Latn for de."""
        languages = self.translator.languages
        if code in (known := [*languages, *others]):
            return code
        found = next((name for name in known if name.lower() == code.lower()), None)
        if found := found or (nearest_code(code, languages) if is_language(code) else None):
            return found
        raise HTTPException(400, f"{code!r:.40} is not supported. /languages lists those that are.")

    async def run(self, size: int, work: Callable[..., T], *arguments: Any) -> T:
        """Does work on `size` bytes off the event loop. Large inputs share one thread, so they cannot fill the pool."""
        if size <= _SMALL_BYTES:
            return await run_in_threadpool(work, *arguments)
        return await asyncio.wrap_future(self._large_work.submit(work, *arguments))

    async def map(
        self, function: Callable[[T], U], items: Sequence[T], size: Callable[[T], int] = lambda _: 0
    ) -> list[U]:
        """Like `run`, for each item. It takes a few at a time, so that it stops soon after it is cancelled."""
        results: list[U] = []
        for start in range(0, len(items), _ITEMS_AT_ONCE):
            chunk = items[start : start + _ITEMS_AT_ONCE]
            results += await self.run(sum(map(size, chunk)), list, map(function, chunk))
        return results

    def detect(self, sample: str) -> Detection:
        languages, router = self.translator.languages, self.translator.router
        if router.folder.model_config.imported:  # its one vocabulary cannot tell the other languages apart
            languages = list(filter(is_identifiable, languages)) or languages
        return detect(sample, languages, router.count_tokens)

    def glossary(self, source: str, target: str) -> Glossary | None:
        """The server's own glossary for a direction."""
        return self.settings.glossaries.get(Direction(source, target), self.settings.glossaries.get(None))

    def packs(self, domain: str | None, decoder: str | None) -> tuple[str | None, str | None]:
        """The domain and the decoder to use: a request's own, or else the server's."""
        return domain or self.settings.domain, decoder or self.settings.decoder

    def supports(self, source: str, target: str, domain: str | None, decoder: str | None) -> bool:
        """Whether the domain and the decoder go together, and have the direction. It loads none of their files."""
        domain, decoder = self.packs(domain, decoder)
        try:
            view = self.translator.router.folder.view(domain, decoder)
        except UserError:
            return False
        if source in self.translator.sources and (domain or view.model_config.pack_kind.has_context_encoder):
            return False
        return view.can_generate(target) if source == AUTO else view.has_direction(Direction(source, target))

    async def translate(
        self,
        fields: TranslationRequest,
        source: str,
        lines: list[str],
        alternatives: int = 0,
        count_tokens: Callable[[str], float] | None = None,
    ) -> Candidates:
        """Each line's translations from `source`, which is the request's source or the detected one.

        `count_tokens` estimates a line's work, for lines that stand for something other than text.
        """
        if len(lines) > MAX_LINES:
            raise HTTPException(413, f"The text has over {MAX_LINES:,} lines, the limit for a request. Split it.")
        options = await self._options(fields, source, alternatives)
        characters, count = sum(map(len, lines)), count_tokens or partial(self._count_tokens, source)
        self.metrics.characters.labels(source, fields.target).inc(characters)

        def cut(line: str) -> list[tuple[str, float]]:
            if len(line) <= TURN_TOKENS * _MAX_TOKEN_CHARACTERS and (tokens := count(line)) <= TURN_TOKENS:
                return [(line, tokens)]
            parts = self.translator.router.parts(line, source, options.glossary, options.domain) or [line]
            return [(part, count(part)) for part in parts]

        by_line, size = await self.map(cut, lines, len), characters + len(lines)
        weight = max(1, (options.beam or 0) / Search.beam)
        turns = await self.run(size, split_into_turns, chain.from_iterable(by_line), weight)
        found = iter(await self._queue(turns, _Decoding(source, fields.target, options)))
        joined = (best_joined(list(islice(found, len(parts))), options.n_best) for parts in by_line)
        return await self.run(size, list, joined)

    async def _options(self, fields: TranslationRequest, source: str, alternatives: int) -> DecodeOptions:
        glossary, beam = self.glossary(source, fields.target), self.settings.beam
        if fields.glossary:
            glossary = await run_in_threadpool(glossary.overlaid if glossary else Glossary, fields.glossary)
        domain, decoder = self.packs(fields.domain, fields.decoder)
        return DecodeOptions(
            n_best=alternatives + 1,
            via=fields.via or self.settings.via,
            beam=max(beam or Search.beam, alternatives + 1) if alternatives else beam,
            glossary=glossary,
            domain=domain,
            decoder=decoder,
        )

    def _count_tokens(self, source: str, text: str) -> float:
        """A source-only language has no vocabulary to ask, so there it is an estimate."""
        router = self.translator.router
        return router.count_tokens(text, source) if source in router.folder.index.vocabularies else len(text) / 3

    async def _queue(self, turns: list[list[str]], decoding: _Decoding) -> Candidates:
        try:
            result = self._batcher.submit(turns, decoding)
        except queue.Full:
            busy = f"The server is busy: {self.settings.max_waiting} requests are waiting. Try again in a moment."
            raise HTTPException(429, busy, {"Retry-After": "1"}) from None
        return await asyncio.wrap_future(result)

    def _translate_batch(self, texts: list[str], decoding: _Decoding) -> Candidates:
        source, target, options = decoding
        return self.translator.router.candidates(texts, source, [target], options)[target]


async def until_disconnect(request: Request, work: Awaitable[T]) -> T:
    """The result of `work`, which is cancelled if the client leaves. The request's body must have been read."""
    working = asyncio.ensure_future(work)
    leaving: asyncio.Future[Any] = asyncio.ensure_future(request.receive())  # all that can come after the body
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()
