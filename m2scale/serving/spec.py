"""The OpenAPI description of the routes that LibreTranslate's clients use."""

from importlib.metadata import version
from typing import Any

from m2scale.serving.schemas import BaseRequest, DetectRequest, FileRequest, TextRequest

_MULTIPART = "multipart/form-data"
_ANY_BODY = "application/json", "application/x-www-form-urlencoded", _MULTIPART


def openapi_spec() -> dict[str, Any]:
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "LibreTranslate",  # the API's name: Dialect refuses a server that gives another
            "description": "LibreTranslate's API, as m2scale implements it. This server is not LibreTranslate.",
            "version": version("m2scale"),
        },
        "paths": {
            "/translate": _post("Translate a text, or a list of texts.", "translatedText", TextRequest),
            "/translate_file": _post("Translate a file.", "translatedFileUrl", FileRequest, (_MULTIPART,)),
            "/detect": _post("Rank the model's languages.", "A list of language and confidence", DetectRequest),
            "/languages": {"get": _operation("List the languages.", "A list of code, name and targets")},
            "/frontend/settings": {"get": _operation("Describe the server.", "Its limits and features")},
        },
    }


def _operation(summary: str, reply: str) -> dict[str, Any]:
    failure = {"description": "An object whose field `error` gives the reason"}
    return {"summary": summary, "responses": {"200": {"description": reply}, "default": failure}}


def _post(summary: str, reply: str, schema: type[BaseRequest], types: tuple[str, ...] = _ANY_BODY) -> dict[str, Any]:
    content = {media_type: {"schema": schema.model_json_schema()} for media_type in types}
    return {"post": _operation(summary, reply) | {"requestBody": {"required": True, "content": content}}}
