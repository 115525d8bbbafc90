"""The Python API for translation."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.errors import UserError
from m2scale.inference.loaded import LoadedModel
from m2scale.inference.options import DecodeOptions
from m2scale.inference.router import Router
from m2scale.text.output import Found


class Translator:
    """Translates between any two languages of a model. `options` are always the fields of DecodeOptions."""

    def __init__(self, model: LoadedModel) -> None:
        self.router = Router(model)

    @classmethod
    def load(
        cls, model: str | os.PathLike[str], device: str = "auto", precision: str = "auto", max_languages: int = 16
    ) -> "Translator":
        """`model` is a folder, a URI or an MLflow model. A language's modules load when it is first used."""
        return cls(LoadedModel(ModelFolder(os.fspath(model)), device, precision, max_languages))

    @property
    def languages(self) -> list[str]:
        return self.router.folder.languages

    @property
    def domains(self) -> list[str]:
        return self.router.folder.domains

    @property
    def decoders(self) -> list[str]:
        return self.router.folder.decoders

    @property
    def sources(self) -> list[str]:
        """More languages to translate from, such as speech, whose lines are the names of files."""
        return self.router.folder.sources

    def translate(self, lines: Iterable[str], source: str, target: str, **options: Any) -> list[str]:
        """The best translation of each line."""
        return [best.text for best, *_ in self.candidates(lines, source, [target], **options)[target]]

    def candidates(self, lines: Iterable[str], source: str, targets: Sequence[str], **options: Any) -> Found:
        """For each target and line, the `n_best` translations with their scores. Each sentence is encoded once."""
        _require_lists(lines, targets, options.get("pictures"))
        return self.router.candidates(list(lines), source, targets, DecodeOptions(**options))

    def translate_documents(
        self, documents: Iterable[Iterable[str]], source: str, target: str, **options: Any
    ) -> list[list[str]]:
        """Each document's lines, each translated with the lines around it as context."""
        _require_lists(documents, *(given := list(documents)))
        return self.router.translate_documents(given, source, target, DecodeOptions(**options))

    def stream(
        self, words: Iterable[str], source: str, target: str, *, wait: int | str = 3, **options: Any
    ) -> Iterator[str]:
        """Simultaneous translation: yields each word as soon as it is final. An item is one or more whole words."""
        if isinstance(words, str):
            raise UserError("Give the words as a list or an iterator: one string would be read letter by letter.")
        return self.router.simultaneous(source, target, DecodeOptions(wait=wait, **options)).stream(words)

    def score(
        self, sources: Sequence[str], targets: Sequence[str], source: str, target: str, *, domain: str | None = None
    ) -> list[float]:
        """For each pair of lines, the mean log-probability of the target's tokens and its end."""
        return self.router.score(sources, targets, source, target, domain)


def _require_lists(*given: object) -> None:
    if any(isinstance(each, str) for each in given):
        raise UserError("Give the lines, and several targets, as a list: one string would be read letter by letter.")
