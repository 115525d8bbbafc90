"""The routes."""

import asyncio
import secrets
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from m2scale.errors import UserError
from m2scale.inference.translator import Translator
from m2scale.languages.codes import language_name
from m2scale.media.files import AUDIO_EXTENSIONS, Attached
from m2scale.media.recordings import as_subtitles
from m2scale.serving.batcher import Answer
from m2scale.serving.metrics import Measured
from m2scale.serving.queries import Detection, FileWish, TextWish
from m2scale.serving.service import Service, Settings
from m2scale.serving.streaming import add_stream_route
from m2scale.text.formats import FORMATS, Document, format_of, read_document

_KEPT_FILES, _KEPT_SECONDS = 32, 600  # translated files, until they are fetched
_TEXTS_AT_ONCE = 200


def build_app(translator: Translator, settings: Settings) -> FastAPI:
    app, service = (
        FastAPI(title="m2scale", docs_url=None, redoc_url=None, openapi_url=None),
        Service(translator, settings),
    )
    app.add_middleware(Measured, metrics=service.metrics)
    if settings.origins:
        app.add_middleware(CORSMiddleware, allow_origins=settings.origins, allow_methods=["*"], allow_headers=["*"])
    for add in (_add_errors, _add_descriptions, _add_text_routes, _add_file_routes, add_stream_route):
        add(app, service)
    return app


def _add_errors(app: FastAPI, service: Service) -> None:
    """All in LibreTranslate's shape."""

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> JSONResponse:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    @app.exception_handler(UserError)
    async def mistaken(_: Request, error: UserError) -> JSONResponse:
        return JSONResponse({"error": str(error)}, 400)

    @app.exception_handler(ClientDisconnect)
    async def to_nobody(_: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=499)

    @app.exception_handler(Exception)
    async def failed(_: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"error": "The server failed. Its log says why."}, 500)


def _add_descriptions(app: FastAPI, service: Service) -> None:
    def described(code: str) -> dict[str, str]:
        return {"code": code, "name": language_name(code)}

    @app.get("/", response_class=HTMLResponse)
    async def page() -> str:
        return Path(__file__).with_name("page.html").read_text(encoding="utf-8")

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.api_route("/languages", methods=["GET", "POST"])
    async def languages() -> list[dict[str, Any]]:
        codes = service.translator.languages
        sources = codes + service.translator.sources
        return [described(code) | {"targets": [other for other in codes if other != code]} for code in sources]

    @app.get("/frontend/settings")
    async def frontend_settings() -> dict[str, Any]:
        settings, (source, *_, target) = service.settings, service.translator.languages * 2
        spoken = service.translator._model.folder.spoken
        return {
            "apiKeys": bool(settings.api_key),
            "keyRequired": bool(settings.api_key),
            "charLimit": settings.max_request_bytes,
            "frontendTimeout": 300,
            "suggestions": False,
            "filesTranslation": True,
            "supportedFilesFormat": [
                f".{extension}" for extension in (*FORMATS, *(AUDIO_EXTENSIONS if spoken else ()))
            ],
            "language": {"source": described(source), "target": described(target)},
            "domains": service.translator.domains,
            "decoders": service.translator.decoders,
            "sources": service.translator.sources,
        }


def _add_text_routes(app: FastAPI, service: Service) -> None:
    @app.post("/detect")
    async def detect(request: Request) -> list[dict[str, Any]]:
        return (await service.detect((await service.query(request, Detection)).q))[:3]

    @app.post("/translate")
    async def translate(request: Request) -> dict[str, Any]:
        wish = await service.query(request, TextWish)
        texts = [wish.q] if isinstance(wish.q, str) else wish.q
        documents = await _read_texts(request, texts, wish.format)
        # Texts of unknown language may each have their own.
        groups = [[document] for document in documents] if wish.source == "auto" else [documents]
        fields: dict[str, list[Any]] = {"translatedText": [], "alternatives": [], "detectedLanguage": []}
        for group in groups:
            lines = [line for document in group for line in document.lines]
            found, detected = await service.translate(request, wish, lines, wish.alternatives)
            for best, *others in await run_in_threadpool(_versions, group, found, wish):
                for values, value in zip(fields.values(), (best, others, detected), strict=True):
                    values.append(value)
        wanted = True, wish.alternatives, wish.source == "auto"
        shown = (field for field, asked in zip(fields.items(), wanted, strict=True) if asked)
        return {name: values[0] if isinstance(wish.q, str) else values for name, values in shown}


async def _read_texts(request: Request, texts: list[str], kind: str) -> list[Document]:
    """A long list takes seconds to read, so that too stops when the client leaves."""
    documents: list[Document] = []
    pending = (read_document(text.encode(), kind, "q") for text in texts)
    while some := await run_in_threadpool(list, islice(pending, _TEXTS_AT_ONCE)):
        if await request.is_disconnected():
            raise ClientDisconnect
        documents += some
    return documents


def _versions(documents: list[Document], found: Answer, wish: TextWish) -> list[list[str]]:
    """Each document's different translations, the best first."""
    pending, written = iter(found), []
    for document in documents:
        own = [next(pending) for _ in document.lines]
        versions = ([options[min(n, len(options) - 1)] for options in own] for n in range(wish.alternatives + 1))
        written.append(list(dict.fromkeys(document.write(version, wish.target).decode() for version in versions)))
    return written


def _add_file_routes(app: FastAPI, service: Service) -> None:
    files: dict[str, tuple[str, bytes]] = {}

    @app.post("/translate_file")
    async def translate_file(request: Request) -> dict[str, str]:
        wish = await service.query(request, FileWish, service.settings.max_file_bytes)
        name = PurePosixPath((wish.file.filename or "").replace("\\", "/")[-200:])
        if wish.source in service.translator._model.folder.spoken:
            recording = Attached(name.name or "The upload", await wish.file.read())
            document = as_subtitles(await run_in_threadpool(service.translator._utterances, recording, wish.source))
            name = PurePosixPath(f"{name.stem}.srt")
        elif file_format := format_of(name.name):
            document = await run_in_threadpool(read_document, await wish.file.read(), file_format, name.name)
        else:
            raise HTTPException(400, f"The file's name must end with one of: .{', .'.join(FORMATS)}")
        found, _ = await service.translate(request, wish, document.lines)
        content = await run_in_threadpool(document.write, [best for best, *_ in found], wish.target)
        token = secrets.token_urlsafe() + name.suffix
        files[token] = f"{name.stem}.{wish.target}{name.suffix}", content
        asyncio.get_running_loop().call_later(_KEPT_SECONDS, files.pop, token, None)
        if len(files) > _KEPT_FILES:
            del files[next(iter(files))]
        return {"translatedFileUrl": str(request.url_for("download_file", token=token))}

    @app.get("/download_file/{token}")
    async def download_file(token: str) -> Response:
        if token not in files:
            raise HTTPException(404, "There is no such file. It may have expired; translate it again.")
        name, content = files[token]
        # Never shown in place, where a stranger's HTML would run as the server's own.
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
        return Response(
            content, headers=headers | {"X-Content-Type-Options": "nosniff"}, media_type="application/octet-stream"
        )
