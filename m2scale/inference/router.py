"""Chooses what translates a request, the text pipeline or a pack, for the API, the commands and the server."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.errors import DamagedFileError, UserError
from m2scale.inference.loaded import LoadedModel
from m2scale.inference.options import END_OF_DOCUMENT, DecodeOptions
from m2scale.pack_kind import kind_for_option
from m2scale.text.glossary import Glossary
from m2scale.text.output import Found
from m2scale.text.pipeline import Pipeline
from m2scale.text.pivot import named_pivot

log = logging.getLogger(__name__)
T = TypeVar("T")
MAX_SCORED_TOKENS = 4096


class LineTranslator(Protocol):
    def translate(self, lines: Sequence[str], targets: Sequence[str]) -> Found:
        """For each target and line, the best translations."""
        ...


def pipeline_arguments(model: LoadedModel, source: str, options: DecodeOptions) -> tuple[Any, ...]:
    """The constructor arguments of Pipeline and its subclasses."""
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
            for code in targets:
                model.folder.require_target(code)
            model.folder.require_source(source)
            if source in self.folder.sources:
                kind = self.folder.index.packs[source].settings.traits
            elif not options.pack_option:
                kind = model.folder.model_config.pack_kind
            compiled = replace(options, glossary=self._compiled(options.glossary))
            translator = kind.translator(model, source, compiled)  # first, since a pack may take no pivot at all
            if (pivot := named_pivot(options.via)) and pivot != source:
                model.folder.require_target(pivot)
            return translator or Pipeline(*pipeline_arguments(model, source, compiled))

        return self._cascade(source, targets, options, options.asr) if options.asr else self._retrying(choose)

    def candidates(self, lines: Sequence[str], source: str, targets: Sequence[str], options: DecodeOptions) -> Found:
        return self._retrying(lambda: self.translator(source, targets, options).translate(lines, targets))

    def translate_documents(
        self, documents: Iterable[Iterable[str]], source: str, target: str, options: DecodeOptions
    ) -> list[list[str]]:
        ended = [[*document, END_OF_DOCUMENT] for document in documents]
        lines, options = [line for document in ended for line in document], replace(options, documents=True)
        found = iter(self.candidates(lines, source, [target], options)[target])
        return [[next(found)[0].text for _ in document][:-1] for document in ended]

    def simultaneous(self, source: str, target: str, options: DecodeOptions) -> Any:
        """The translator that takes words as they come, for options that have a wait."""
        return self._retrying(lambda: self.translator(source, [target], options).into(target))

    def score(
        self, sources: Sequence[str], targets: Sequence[str], source: str, target: str, domain: str | None
    ) -> list[float]:
        if len(sources) != len(targets):
            raise UserError(f"There are {len(sources)} sources but {len(targets)} targets to score.")
        return self._retrying(lambda: _mean_log_probs(self.model.view(domain), sources, targets, source, target))

    def count_tokens(self, text: str, language: str) -> int:
        return self._retrying(lambda: len(self.model.vocabulary(language).encode(text)))

    def parts(
        self, line: str, source: str, glossary: Mapping[str, str] | None = None, domain: str | None = None
    ) -> list[str]:
        """The line in pieces that can be translated one by one."""
        options = DecodeOptions(glossary=glossary, domain=domain)
        return self._retrying(lambda: self.translator(source, [], options).parts(line))

    def _cascade(self, source: str, targets: Sequence[str], options: DecodeOptions, asr: str) -> LineTranslator:
        from m2scale.inference.cascade import Cascade  # it needs the media extra
        from m2scale.media.recognition import load_recogniser

        options.refuse("Speech through a recogniser", "a wait", "pictures", "documents")
        if source in self.folder.sources:
            raise UserError(f"{source} is a pack, which needs no recogniser. Name the language that is spoken.")
        for_text = replace(options, asr=None, respell=False)  # a recogniser makes no typos
        self.translator(source, [code for code in targets if code != source], for_text)
        recogniser = load_recogniser(asr, self.model.device)
        return Cascade(recogniser, source, lambda lines, codes: self.candidates(lines, source, codes, for_text))

    def _retrying(self, work: Callable[[], T]) -> T:
        """Runs `work`. If further training has replaced the model's files meanwhile, runs it with the new model."""
        try:
            return work()
        except DamagedFileError:
            if not (successor := self.model.successor()):
                raise
        log.warning("The model in %s has been replaced, so the new one is used from now on.", successor.folder.location)
        self.model = successor
        return self._retrying(work)

    def _compiled(self, glossary: Mapping[str, str] | None) -> Glossary | None:
        """The glossary, compiled for matching."""
        if isinstance(glossary, Glossary):
            return glossary
        if glossary and self._glossary != glossary:
            self._glossary = Glossary(glossary)
        return self._glossary if glossary else None


def _mean_log_probs(
    model: LoadedModel, sources: Sequence[str], targets: Sequence[str], source: str, target: str
) -> list[float]:
    sides = [list(map(model.vocabulary(code).encode, lines)) for code, lines in ((source, sources), (target, targets))]
    if any(len(row) >= MAX_SCORED_TOKENS for side in sides for row in side):
        raise UserError(f"A pair has over {MAX_SCORED_TOKENS} tokens, the limit for scoring. Split it into sentences.")
    return [float(row.mean()) for row in model.log_probs_with_end(sides[0], sides[1], source, target)]
