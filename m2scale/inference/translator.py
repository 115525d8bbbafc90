"""The Python API for translation."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.errors import DamagedFileError, UserError
from m2scale.inference.loaded import LoadedModel
from m2scale.inference.score import score_pairs
from m2scale.search.beam import Search
from m2scale.text.glossary import Glossary
from m2scale.text.pipeline import Pipeline, Translation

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

    def translate(
        self,
        lines: Iterable[str],
        source: str,
        target: str,
        *,
        via: str | None = None,
        beam: int = 4,
        length_penalty: float = 0.6,
        no_repeat: int = 0,
        glossary: Mapping[str, str] | None = None,
        split: bool = True,
        respell: bool = True,
        domain: str | None = None,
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
        )
        return [best.text for best, *_ in found[target]]

    def candidates(
        self,
        lines: Iterable[str],
        source: str,
        targets: Sequence[str],
        *,
        n_best: int = 1,
        via: str | None = None,
        beam: int = 4,
        length_penalty: float = 0.6,
        no_repeat: int = 0,
        glossary: Mapping[str, str] | None = None,
        split: bool = True,
        respell: bool = True,
        domain: str | None = None,
    ) -> dict[str, list[list[Translation]]]:
        """For each target and line, the best translations with their scores. Each sentence is encoded once."""
        if isinstance(lines, str) or isinstance(targets, str):
            raise UserError(
                "Give the lines, and several targets, as a list: one string would be read letter by letter."
            )
        search, terms, lines = Search(beam, length_penalty, no_repeat), self._built(glossary), list(lines)

        def work() -> dict[str, list[list[Translation]]]:
            model = self._model.in_domain(domain)
            return Pipeline(model, source, search, via, n_best, terms, split, respell).translate(lines, targets)

        return self._surviving(work)

    def score(
        self, sources: Sequence[str], targets: Sequence[str], source: str, target: str, *, domain: str | None = None
    ) -> list[float]:
        """For each pair of lines, the mean log-probability of the target's tokens and its end."""
        return self._surviving(lambda: score_pairs(self._model.in_domain(domain), sources, targets, source, target))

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
        if glossary and glossary != self._glossary.entries:
            self._glossary = Glossary(glossary)
        return self._glossary if glossary else None

    def _pieces(self, text: str, language: str) -> int:
        return self._surviving(lambda: len(self._model.vocabulary(language).encode(text)))

    def _parts(self, line: str, source: str, glossary: Mapping[str, str] | None = None) -> list[str]:
        terms = self._built(glossary)
        return self._surviving(lambda: Pipeline(self._model, source, Search(), glossary=terms).parts(line))
