"""Chooses what translates a request: the text pipeline, or a pack's own translator. The API, the commands and the
server all go through it."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.errors import DamagedFileError
from m2scale.inference.loaded import LoadedModel
from m2scale.inference.options import END_OF_DOCUMENT, DecodeOptions
from m2scale.inference.score import score_pairs
from m2scale.pack_kind import kind_for_option
from m2scale.text.glossary import Glossary
from m2scale.text.output import Found
from m2scale.text.pipeline import Pipeline
from m2scale.text.pivot import named_pivot

log = logging.getLogger(__name__)
T = TypeVar("T")


class LineTranslator(Protocol):
    def translate(self, lines: Sequence[str], targets: Sequence[str]) -> Found:
        """For each target and line, the best translations."""
        ...


def pipeline_arguments(model: LoadedModel, source: str, options: DecodeOptions) -> tuple[Any, ...]:
    search = options.search(model.folder.model_config.pack)
    return model, source, search, options.via, options.n_best, options.glossary, options.split, options.respell


class Router:
    def __init__(self, model: LoadedModel) -> None:
        self.model, self._glossary = model, Glossary({})  # the last one used, since a large one is slow to build

    @property
    def folder(self) -> ModelFolder:
        return self.model.folder

    def translator(self, source: str, targets: Sequence[str], options: DecodeOptions) -> Any:
        """The LineTranslator for these options, once the model is known to write the targets."""

        def choose() -> LineTranslator:
            kind = kind_for_option(options.pack_option)
            model = self.model.view(options.domain, kind.choose_decoder(self.folder, options))
            for code in (*targets, *({named_pivot(options.via) or source} - {source})):
                model.folder.require_target(code)
            if source in self.folder.sources:
                kind = self.folder.index.packs[source].settings.traits
            elif not options.pack_option:
                kind = model.folder.model_config.pack_kind
            built = replace(options, glossary=self._built(options.glossary))
            return kind.translator(model, source, built) or Pipeline(*pipeline_arguments(model, source, built))

        return self._retrying(choose)

    def candidates(self, lines: Sequence[str], source: str, targets: Sequence[str], options: DecodeOptions) -> Found:
        return self._retrying(lambda: self.translator(source, targets, options).translate(lines, targets))

    def translate_documents(
        self, documents: Iterable[Iterable[str]], source: str, target: str, options: DecodeOptions
    ) -> list[list[str]]:
        ended = [[*document, END_OF_DOCUMENT] for document in documents]
        lines, options = [line for document in ended for line in document], replace(options, documents=True)
        found = iter(self.candidates(lines, source, [target], options)[target])
        return [[next(found)[0].text for _ in document][:-1] for document in ended]

    def score(
        self, sources: Sequence[str], targets: Sequence[str], source: str, target: str, domain: str | None
    ) -> list[float]:
        return self._retrying(lambda: score_pairs(self.model.view(domain), sources, targets, source, target))

    def count_tokens(self, text: str, language: str) -> int:
        return self._retrying(lambda: len(self.model.vocabulary(language).encode(text)))

    def parts(
        self, line: str, source: str, glossary: Mapping[str, str] | None = None, domain: str | None = None
    ) -> list[str]:
        """The line in pieces that can be translated one by one."""
        options = DecodeOptions(glossary=glossary, domain=domain)
        return self._retrying(lambda: self.translator(source, [], options).parts(line))

    def _retrying(self, work: Callable[[], T]) -> T:
        """A training that goes on deletes the model's files that are not loaded yet. The new model then takes over."""
        try:
            return work()
        except DamagedFileError:
            if not (successor := self.model.successor()):
                raise
        log.warning("The model in %s has been replaced, so the new one is used from now on.", successor.folder.location)
        self.model = successor
        return self._retrying(work)

    def _built(self, glossary: Mapping[str, str] | None) -> Glossary | None:
        if isinstance(glossary, Glossary):
            return glossary
        if glossary and self._glossary != glossary:
            self._glossary = Glossary(glossary)
        return self._glossary if glossary else None
