"""The kinds of value that settings take, and the strict base of every section."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

LABEL = r"^\w[\w.-]{0,99}$"  # MLflow takes it in a key, or as a name
LANGUAGE_CODE = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,31}")


def require_code(code: str) -> str:
    if not LANGUAGE_CODE.fullmatch(code):
        raise ValueError(f"'{code}' is not a language code: use up to 32 letters, digits, '-' and '_', as in pt-BR")
    return code


def _direction(text: str) -> str:
    source, _, target = text.partition(":")
    if not (LANGUAGE_CODE.fullmatch(source) and LANGUAGE_CODE.fullmatch(target)) or source == target:
        raise ValueError(f"'{text}' is not a direction: write two different languages, as in de:fr")
    return text


def _line_slice(text: str) -> str:
    if not re.fullmatch(r"\d*:\d*(:([1-9]\d*)?)?", text):
        raise ValueError(f"'{text}' is not a slice of lines: write start:stop:step with no negative part, as in 0::3")
    return text


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"'{name}' is not a text encoding: use a name such as utf-8, utf-16 or cp1252") from None
    return name


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Language = Annotated[str, AfterValidator(require_code)]
DirectionName = Annotated[str, AfterValidator(_direction)]
Languages = Annotated[list[Language], BeforeValidator(_as_list)]
Names = Annotated[list[str], BeforeValidator(_as_list)]
LineSlice = Annotated[str, AfterValidator(_line_slice)]
Encoding = Annotated[str, AfterValidator(_encoding)]
Location = Annotated[str, Field(min_length=1)]
Label = Annotated[str, Field(pattern=LABEL)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$")]  # it goes into file names
Count = Annotated[int, Field(ge=1, le=10**12, strict=True)]
Size = Annotated[int, Field(ge=1, le=65536, strict=True)]
Layers = Annotated[int, Field(ge=1, le=128, strict=True)]
Seed = Annotated[int, Field(ge=0, lt=2**63, strict=True)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, populate_by_name=True
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, given: Any) -> Any:
        """A section whose lines are all commented out is null in YAML."""
        if not isinstance(given, dict):
            return given
        fields = cls.model_fields.items()
        sections = {name for name, field in fields if isinstance(field.default, Section | list | dict)}
        return {key: value for key, value in given.items() if value is not None or key not in sections}
