"""The routes that take a file or a recording, and hand out its translation."""

import asyncio
import secrets
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, HTTPException, Request, Response

from m2scale.errors import UserError
from m2scale.media.files import AUDIO_EXTENSIONS, is_audio
from m2scale.serving.detection import sample_of
from m2scale.serving.reports import line_reports
from m2scale.serving.schemas import AUTO, FileRequest
from m2scale.serving.service import Service, until_disconnect
from m2scale.text.formats import FORMATS, Document, read_document

KEPT_FILES, KEPT_SECONDS = 32, 600


def accepted_extensions(service: Service) -> list[str]:
    """Those of the files that /translate_file takes, each with its dot."""
    return [f".{extension}" for extension in (*FORMATS, *(AUDIO_EXTENSIONS if service.speech_sources else ()))]


def add_file_routes(app: FastAPI, service: Service) -> None:
    downloads: dict[str, tuple[str, bytes]] = {}  # by token, a file's name and content

    @app.post("/translate_file")
    async def translate_file(request: Request) -> dict[str, Any]:
        fields = await service.read(request, FileRequest)
        name, content, details = await until_disconnect(request, _translate(service, fields))
        token = secrets.token_urlsafe() + name.suffix
        downloads[token] = f"{name.stem}.{fields.target}{name.suffix}", content
        asyncio.get_running_loop().call_later(KEPT_SECONDS, downloads.pop, token, None)
        if len(downloads) > KEPT_FILES:
            del downloads[next(iter(downloads))]
        return {"translatedFileUrl": str(request.url_for("download_file", token=token))} | details

    @app.get("/download_file/{token}")
    async def download_file(token: str) -> Response:
        if token not in downloads:
            raise HTTPException(404, "There is no such file. It may have expired; translate it again.")
        name, content = downloads[token]
        # Never shown in place, where a stranger's HTML would run as the server's own.
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
        return Response(
            content, headers=headers | {"X-Content-Type-Options": "nosniff"}, media_type="application/octet-stream"
        )


async def _translate(service: Service, fields: FileRequest) -> tuple[PurePosixPath, bytes, dict[str, Any]]:
    """The file's name, with the translation's extension; the translation; and the reply's other fields."""
    name, source = PurePosixPath((fields.file.filename or "").replace("\\", "/")[-200:]), fields.source
    content, details = await fields.file.read(), dict[str, Any]()
    await fields.file.close()
    if len(content) > service.settings.max_file_bytes:
        raise HTTPException(413, service.settings.file_limit_message)
    count_tokens: Callable[[str], float] | None = None
    if source in service.speech_sources:
        from m2scale.serving.recordings import read_recording, utterance_tokens  # speech is optional

        document = await service.run(len(content), read_recording, service.translator, name.name, content, source)
        name, count_tokens = PurePosixPath(f"{name.stem}.srt"), utterance_tokens
    else:
        document = await service.run(len(content), _read_file, service, name.name, content, fields.target)
    if source == AUTO:
        detection = await service.run(0, lambda: service.detect(sample_of(document.lines)))
        if detection.unsupported:
            raise UserError(detection.refusal)
        source, details["detectedLanguage"] = detection.language, detection.as_json()[0]
    if source == fields.target:
        return name, content, details
    found = await service.translate(fields, source, document.lines, count_tokens=count_tokens)

    def write() -> bytes:
        if warnings := line_reports(document.lines, found):
            details["warnings"] = warnings
        return document.write([options[0].text for options in found], fields.target)

    return name, await service.run(len(content), write), details


def _read_file(service: Service, name: str, content: bytes, target: str) -> Document:
    """Its errors give advice that a client can follow, in place of the command line's options."""
    if is_audio(name):
        sources = " or ".join(service.speech_sources)
        advice = f"Choose {sources} as its source language." if sources else "This model has no speech pack."
        raise UserError(f"{name} is a recording. {advice}")
    if not (file_format := FORMATS.get(PurePosixPath(name).suffix[1:].lower())):
        raise UserError(f"{name} cannot be translated. A file's name must end with one of: .{', .'.join(FORMATS)}")
    try:
        return read_document(content, file_format, name, target=target)
    except UserError as error:
        if isinstance(error.__context__, UnicodeError):
            raise UserError(f"{name} is not UTF-8 text. Save it as UTF-8, and try again.") from None
        raise
