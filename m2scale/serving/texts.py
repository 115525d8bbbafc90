"""The routes that take text: /translate and /detect."""

from collections import defaultdict
from typing import Any

from fastapi import FastAPI, Request
from starlette.concurrency import run_in_threadpool

from m2scale.errors import UserError
from m2scale.serving.batcher import Candidates
from m2scale.serving.detection import Detection, sample_of
from m2scale.serving.reports import line_reports, report
from m2scale.serving.schemas import AUTO, DetectRequest, TextRequest
from m2scale.serving.service import Service, until_disconnect
from m2scale.text.formats import Document, read_document


def add_text_routes(app: FastAPI, service: Service) -> None:
    @app.post("/detect")
    async def detect(request: Request) -> list[dict[str, Any]]:
        texts = (await service.read(request, DetectRequest)).q
        lines = [texts] if isinstance(texts, str) else texts  # as in LibreTranslate, a list has one ranking
        return (await run_in_threadpool(lambda: service.detect(sample_of(lines)))).as_json()[:3]

    @app.post("/translate")
    async def translate(request: Request) -> dict[str, Any]:
        return await until_disconnect(request, _translate(service, await service.read(request, TextRequest)))


async def _translate(service: Service, fields: TextRequest) -> dict[str, Any]:
    texts = [fields.q] if isinstance(fields.q, str) else fields.q
    documents = await service.map(lambda text: read_document(text.encode(), fields.format, "q"), texts, len)
    # A text stays as it is until it is translated: one that is in the target language never is.
    versions: list[list[str]] = [[text] for text in texts]
    warnings: list[list[dict[str, Any]]] = [[] for _ in texts]
    detections = await _detect_each(service, documents) if fields.source == AUTO else []

    by_source = defaultdict(list)
    for index in range(len(texts)):
        if detections and detections[index].unsupported:
            warnings[index] = [report(1, texts[index], detections[index].refusal)]
        elif (source := detections[index].language if detections else fields.source) != fields.target:
            by_source[source].append(index)
    for source, indices in by_source.items():
        lines = [line for index in indices for line in documents[index].lines]
        found = iter(await service.translate(fields, source, lines, fields.alternatives))
        pairs = [(documents[index], [next(found) for _ in documents[index].lines]) for index in indices]
        written = await service.map(lambda pair: _versions(*pair, fields), pairs)
        for index, (document, candidates), own in zip(indices, pairs, written, strict=True):
            versions[index], warnings[index] = own, line_reports(document.lines, candidates)

    reply: dict[str, list[Any]] = {"translatedText": [own[0] for own in versions]}
    if fields.alternatives:
        reply["alternatives"] = [own[1:] for own in versions]
    if fields.source == AUTO:
        reply["detectedLanguage"] = [detection.as_json()[0] for detection in detections]
    if any(warnings):
        reply["warnings"] = warnings
    return {name: values[0] if isinstance(fields.q, str) else values for name, values in reply.items()}


async def _detect_each(service: Service, documents: list[Document]) -> list[Detection]:
    """Each text of a list may have its own language. One that is too short to tell takes that of the whole list.

    The request is refused only if the model has the language of none of its texts.
    """
    detections = await service.map(lambda document: service.detect(sample_of(document.lines)), documents)
    if len(documents) > 1 and not all(detection.is_clear for detection in detections):
        lines = (line for document in documents for line in document.lines)
        overall = await run_in_threadpool(lambda: service.detect(sample_of(lines)))
        detections = [own if own.is_clear else overall for own in detections]
    if detections and all(detection.unsupported for detection in detections):
        raise UserError(detections[0].refusal)
    return detections


def _versions(document: Document, candidates: Candidates, fields: TextRequest) -> list[str]:
    """A document's distinct translations, the best first."""
    ranks = range(fields.alternatives + 1)
    versions = ([options[min(rank, len(options) - 1)].text for options in candidates] for rank in ranks)
    return list(dict.fromkeys(document.write(version, fields.target).decode() for version in versions))
