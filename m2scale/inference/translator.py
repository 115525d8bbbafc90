"""The Python API for translation."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.errors import DamagedFileError, UserError, listing
from m2scale.inference.documents import Documents
from m2scale.inference.interpreter import Interpreter, Speech
from m2scale.inference.loaded import LoadedModel
from m2scale.inference.score import score_pairs
from m2scale.inference.sources import SourceTranslator, sentences_in
from m2scale.inference.surrounded import SurroundedPipeline, with_pictures
from m2scale.media.recordings import Utterance, utterances_of
from m2scale.model.decoders.kinds import search_for
from m2scale.search.beam import Search
from m2scale.search.waiting import Wait
from m2scale.text.glossary import Glossary
from m2scale.text.pipeline import Pipeline, Translation
from m2scale.text.pivot import AUTO, named_pivot

log = logging.getLogger(__name__)
T = TypeVar("T")


class Translator:
    """Translates between any two languages of a model. One line in gives one line out."""

    def __init__(self, model: LoadedModel) -> None:
        self._model, self._glossary = model, Glossary({})  # the last one used, since a large one is slow to build

    @classmethod
    def load(
        cls, model: str | os.PathLike[str], device: str = "auto", precision: str = "auto", max_languages: int = 16
    ) -> "Translator":
        """`model` is a folder, a URI or an MLflow model. A language's modules load when it is first used."""
        return cls(LoadedModel(ModelFolder(os.fspath(model)), device, precision, max_languages))

    @property
    def languages(self) -> list[str]:
        return self._model.folder.languages

    @property
    def domains(self) -> list[str]:
        return self._model.folder.domains

    @property
    def decoders(self) -> list[str]:
        return self._model.folder.decoders

    @property
    def sources(self) -> list[str]:
        """More languages to translate from, such as speech. Its lines are the names of files."""
        return self._model.folder.sources

    def translate(
        self,
        lines: Iterable[str],
        source: str,
        target: str,
        *,
        via: str | None = AUTO,
        beam: int | None = None,
        length_penalty: float = 0.6,
        no_repeat: int = 0,
        glossary: Mapping[str, str] | None = None,
        split: bool = True,
        respell: bool = True,
        domain: str | None = None,
        decoder: str | None = None,
        wait: int | str | None = None,
        pictures: Sequence[str | None] | None = None,
    ) -> list[str]:
        found = self.candidates(
            lines,
            source,
            [target],
            via=via,
            beam=beam,
            length_penalty=length_penalty,
            no_repeat=no_repeat,
            glossary=glossary,
            split=split,
            respell=respell,
            domain=domain,
            decoder=decoder,
            wait=wait,
            pictures=pictures,
        )
        return [best.text for best, *_ in found[target]]

    def candidates(
        self,
        lines: Iterable[str],
        source: str,
        targets: Sequence[str],
        *,
        n_best: int = 1,
        via: str | None = AUTO,
        beam: int | None = None,
        length_penalty: float = 0.6,
        no_repeat: int = 0,
        glossary: Mapping[str, str] | None = None,
        split: bool = True,
        respell: bool = True,
        domain: str | None = None,
        decoder: str | None = None,
        wait: int | str | None = None,
        pictures: Sequence[str | None] | None = None,
    ) -> dict[str, list[list[Translation]]]:
        """For each target and line, the best translations with their scores. Each sentence is encoded once."""
        _require_lists(lines, targets, pictures)
        terms, lines = self._built(glossary), list(lines)
        if wait is not None:
            asked = {"a beam": beam not in (None, 1) or n_best != 1, "a glossary": terms, "a pivot": named_pivot(via)}
            asked |= {"a length penalty": length_penalty != Search.length_penalty, "a ban on repeats": no_repeat != 0}
            _refuse("Words that are translated as they come", asked | {"pictures": pictures is not None})
            found = {code: self._speeches(lines, source, code, wait, domain, decoder, split) for code in targets}
            return {code: [[Translation("".join(s.words), sum(s.scores))] for s in own] for code, own in found.items()}

        def work() -> dict[str, list[list[Translation]]]:
            name = decoder if pictures is None else self._model.folder.reading_decoder("pictures", decoder)
            model = self._model.view(domain, name)
            for code in (*targets, *({named_pivot(via) or source} - {source})):
                model.folder.require_target(code)
            pack = model.folder.index.shape.pack
            search, reads = search_for(pack, beam, length_penalty, no_repeat), pack and pack.has_reader
            if source in self.sources:
                _refuse(source, {"a glossary": terms, "a domain": domain, f"the decoder {name}": reads})
                return SourceTranslator(model, source, search, n_best, named_pivot(via)).translate(
                    lines, targets, split
                )
            if not (pack and reads):
                return Pipeline(model, source, search, via, n_best, terms, split, respell).translate(lines, targets)
            _refuse(f"The {pack.title}", {"a pivot": named_pivot(via)})
            pipeline = SurroundedPipeline(model, source, search, None, n_best, terms, split, respell)
            pipeline.require_fit(targets)
            if pack.reads_pictures:
                return with_pictures(pipeline, lines, [None] * len(lines) if pictures is None else pictures, targets)
            return {code: Documents(pipeline, code).translate_whole([line] for line in lines) for code in targets}

        return self._surviving(work)

    def translate_documents(
        self, documents: Iterable[Iterable[str]], source: str, target: str, **options: Any
    ) -> list[list[str]]:
        """Each document's lines, in the light of those around them. It takes `translate`'s options for text."""
        _require_lists(documents, *(given := list(documents)))
        texts = list(map(list, given))
        found = iter(self._surviving(lambda: self._documents(source, target, **options).translate_whole(texts)))
        return [[next(found)[0].text for _ in own] for own in texts]

    def stream(
        self,
        words: Iterable[str],
        source: str,
        target: str,
        *,
        wait: int | str = 3,
        domain: str | None = None,
        decoder: str | None = None,
    ) -> Iterator[str]:
        """Translated words, each as soon as it is due, and for good. An item is one or more whole words."""
        if isinstance(words, str):
            raise UserError("Give the words as a list or an iterator: one string would be read letter by letter.")
        interpreter, speech = self._interpreter(source, target, wait, domain, decoder), Speech()

        def news() -> list[str]:
            written, lost = speech.collect()
            _warn_of(lost)
            return [word.lstrip() for word in written]

        def run() -> Iterator[str]:
            for text in words:
                interpreter.hear(speech, text)
                yield from news()
            interpreter.finish([speech])
            yield from news()

        return run()

    def score(
        self, sources: Sequence[str], targets: Sequence[str], source: str, target: str, *, domain: str | None = None
    ) -> list[float]:
        """For each pair of lines, the mean log-probability of the target's tokens and its end."""
        return self._surviving(lambda: score_pairs(self._model.view(domain), sources, targets, source, target))

    def _documents(
        self,
        source: str,
        target: str,
        n_best: int = 1,
        beam: int | None = None,
        length_penalty: float = 0.6,
        no_repeat: int = 0,
        glossary: Mapping[str, str] | None = None,
        split: bool = True,
        respell: bool = True,
        domain: str | None = None,
        decoder: str | None = None,
        via: str | None = AUTO,
        wait: int | str | None = None,
    ) -> Documents:
        _refuse("Documents", {"a pivot": named_pivot(via), "a wait": wait is not None})
        model = self._model.view(domain, self._model.folder.reading_decoder("documents", decoder))
        model.folder.require_target(target)
        search, terms = (
            search_for(model.folder.index.shape.pack, beam, length_penalty, no_repeat),
            self._built(glossary),
        )
        pipeline = SurroundedPipeline(model, source, search, None, n_best, terms, split, respell)
        pipeline.require_fit([target])
        return Documents(pipeline, target)

    def _utterances(self, name: str, source: str) -> list[Utterance]:
        return utterances_of(name, self._model.folder.index.packs[source].max_tokens)

    def _interpreter(
        self, source: str, target: str, wait: int | str, domain: str | None, decoder: str | None, split: bool = True
    ) -> Interpreter:
        def work() -> Interpreter:
            model = self._model.view(domain, decoder or self._model.folder.waiting_decoder(domain))
            return Interpreter(model, source, target, Wait.parse(wait), split)

        return self._surviving(work)

    def _speeches(
        self,
        lines: Sequence[str],
        source: str,
        target: str,
        wait: int | str,
        domain: str | None,
        decoder: str | None,
        split: bool = True,
    ) -> list[Speech]:
        found = self._surviving(
            lambda: self._interpreter(source, target, wait, domain, decoder, split).interpret(lines)
        )
        _warn_of([span for speech in found for span in speech.lost])
        return found

    def _surviving(self, work: Callable[[], T]) -> T:
        """Training on deletes the files that are not loaded yet. Then the whole of the new model takes over."""
        try:
            return work()
        except DamagedFileError:
            if not (successor := self._model.successor()):
                raise
        log.warning("The model in %s has been replaced, so the new one is used from now on.", successor.folder.location)
        self._model = successor
        return self._surviving(work)

    def _built(self, glossary: Mapping[str, str] | None) -> Glossary | None:
        if isinstance(glossary, Glossary):
            return glossary
        if glossary and self._glossary != glossary:
            self._glossary = Glossary(glossary)
        return self._glossary if glossary else None

    def _pieces(self, text: str, language: str) -> int:
        return self._surviving(lambda: len(self._model.vocabulary(language).encode(text)))

    def _parts(self, line: str, source: str, glossary: Mapping[str, str] | None = None) -> list[str]:
        if source in self.sources:
            return sentences_in(line)
        terms = self._built(glossary)
        return self._surviving(lambda: Pipeline(self._model, source, Search(), glossary=terms).parts(line))


def _require_lists(*given: object) -> None:
    if any(isinstance(each, str) for each in given):
        raise UserError("Give the lines, and several targets, as a list: one string would be read letter by letter.")


def _refuse(subject: str, asked: Mapping[str, object]) -> None:
    if unmet := [name for name, given in asked.items() if given]:
        raise UserError(f"{subject} cannot have {' or '.join(unmet)}.")


def _warn_of(lost: list[str]) -> None:
    if lost:
        log.warning("A written word is never taken back, so these were not kept: %s.", listing(lost))
