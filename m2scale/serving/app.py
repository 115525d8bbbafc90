"""Assembles the server: its middleware, its errors, its page and the routes that describe it."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from m2scale.errors import DamagedFileError, UserError
from m2scale.inference.translator import Translator
from m2scale.languages.codes import language_name
from m2scale.serving.files import accepted_extensions, add_file_routes
from m2scale.serving.metrics import MetricsMiddleware
from m2scale.serving.schemas import StreamRequest
from m2scale.serving.service import Service, Settings
from m2scale.serving.spec import openapi_spec
from m2scale.serving.streaming import add_stream_route, can_stream
from m2scale.serving.texts import add_text_routes

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_PAGE_HEADERS = {"Cache-Control": "no-cache", "Content-Security-Policy": "script-src 'self'; object-src 'none'"}
_PAGE_WAITS = "3", "adaptive"


def build_app(translator: Translator, settings: Settings) -> FastAPI:
    """The ASGI application that serves the translator's model."""
    app = FastAPI(title="m2scale", docs_url=None, redoc_url=None, openapi_url=None)
    service = Service(translator, settings)
    app.add_middleware(MetricsMiddleware, metrics=service.metrics)
    if settings.origins:
        app.add_middleware(CORSMiddleware, allow_origins=settings.origins, allow_methods=["*"], allow_headers=["*"])
    _add_error_handlers(app)
    for add in (_add_page, _add_information_routes, add_text_routes, add_file_routes, add_stream_route):
        add(app, service)
    return app


def _add_error_handlers(app: FastAPI) -> None:
    """Every error is {"error": message}, as in LibreTranslate."""

    @app.exception_handler(HTTPException)
    async def http_error(_: Request, error: HTTPException) -> JSONResponse:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    @app.exception_handler(UserError)
    async def user_error(_: Request, error: UserError) -> JSONResponse:
        return JSONResponse({"error": str(error)}, 500 if isinstance(error, DamagedFileError) else 400)

    @app.exception_handler(ClientDisconnect)
    async def client_left(_: Request, error: ClientDisconnect) -> Response:
        return Response(status_code=499)

    @app.exception_handler(Exception)
    async def server_error(_: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"error": "The server failed. Its log says why."}, 500)


def _add_page(app: FastAPI, service: Service) -> None:
    paths = Path(__file__).with_name("page").iterdir()
    assets = {
        path.name: (path.read_bytes(), _MEDIA_TYPES[path.suffix]) for path in paths if path.suffix in _MEDIA_TYPES
    }

    @app.get("/page/{name}")
    async def asset(name: str) -> Response:
        if name not in assets:
            raise HTTPException(404)
        return Response(assets[name][0], media_type=assets[name][1], headers=_PAGE_HEADERS)

    @app.get("/")
    async def page() -> Response:
        return await asset("index.html")

    @app.get("/frontend/choices")
    def choices(request: Request) -> dict[str, list[str]]:
        """For each of the page's menus, the entries that work with what the other menus say."""
        source, target, domain, decoder = (
            request.query_params.get(name, "")[:64] for name in ("source", "target", "domain", "decoder")
        )

        def can_wait(wait: str) -> bool:
            fields = StreamRequest(source=source, target=target, domain=domain, decoder=decoder, wait=wait)
            return can_stream(service, fields)

        translator = service.translator
        return {
            "domain": [name for name in translator.domains if service.supports(source, target, name, decoder)],
            "decoder": [name for name in translator.decoders if service.supports(source, target, domain, name)],
            "wait": list(filter(can_wait, _PAGE_WAITS)),
        }


def _add_information_routes(app: FastAPI, service: Service) -> None:
    translator, settings = service.translator, service.settings

    def describe(code: str) -> dict[str, str]:
        return {"code": code, "name": language_name(code)}

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/spec")
    def spec() -> dict[str, Any]:
        return openapi_spec()

    @app.api_route("/languages", methods=["GET", "POST"])
    def languages() -> list[dict[str, Any]]:
        folder = translator.router.folder
        targets = list(filter(folder.can_generate, translator.languages))
        return [
            describe(code) | {"targets": [other for other in targets if other != code and folder.can_encode(code)]}
            for code in translator.languages + translator.sources
        ]

    @app.get("/frontend/settings")
    def frontend_settings() -> dict[str, Any]:
        folder = translator.router.folder
        source = next(filter(folder.can_encode, translator.languages), translator.languages[0])
        target = next(filter(folder.can_generate, reversed(translator.languages)), source)
        return {
            "apiKeys": bool(settings.api_key),
            "keyRequired": bool(settings.api_key),
            "charLimit": settings.max_request_bytes,
            "fileLimit": settings.max_file_bytes,
            "frontendTimeout": 300,
            "suggestions": False,
            "filesTranslation": True,
            "supportedFilesFormat": accepted_extensions(service),
            "language": {"source": describe(source), "target": describe(target)},
            "domains": translator.domains,
            "decoders": translator.decoders,
            "sources": translator.sources,
            "speechSources": service.speech_sources,
        }
