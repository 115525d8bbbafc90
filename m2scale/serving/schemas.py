"""The fields of each request. LibreTranslate's API gives their names."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator
from starlette.datastructures import UploadFile

MAX_ALTERNATIVES = 10
AUTO = "auto"  # as a source language, it asks for detection


def _from_json(value: Any) -> Any:
    return json.loads(value) if isinstance(value, str) else value


class BaseRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    api_key: str | None = None
    secret: Any = Field(default=None, description="Ignored. LibreTranslate's own page sends it.")

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_options(cls, fields: Any) -> Any:
        """Clients send null or an empty string for an option that they do not use."""
        if not isinstance(fields, dict):
            return fields
        optional = {name for name, field in cls.model_fields.items() if not field.is_required()}
        return {name: value for name, value in fields.items() if name not in optional or value not in (None, "")}


class DetectRequest(BaseRequest):
    q: str | list[str]


class TranslationRequest(BaseRequest):
    source: str = Field(max_length=64, description="A language code, or auto.")
    target: str = Field(max_length=64)
    glossary: Annotated[dict[str, str], BeforeValidator(_from_json)] = {}
    domain: str | None = None
    decoder: str | None = None
    via: str | None = Field(default=None, max_length=64, description="A language to go through, none, or auto.")


class TextRequest(TranslationRequest):
    q: str | list[str]
    format: Literal["text", "html"] = "text"
    alternatives: Annotated[int, Field(ge=0, le=MAX_ALTERNATIVES)] = 0


class FileRequest(TranslationRequest):
    file: Annotated[UploadFile, WithJsonSchema({"type": "string", "format": "binary"})]


class StreamRequest(TranslationRequest):
    """The first message of a WebSocket."""

    wait: int | str = 3


class StreamMessage(BaseRequest):
    """Each later message of a WebSocket."""

    q: str = ""
    end: bool = False  # ends the sentence
    ack: bool = False  # asks for {"ack": true} after the last reply to this message
