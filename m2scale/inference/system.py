"""One of our models or a teacher, behind what scoring asks of both. A line is taken whole, as a test set's unit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from m2scale.artifacts.pretrained import Pretrained, open_model
from m2scale.errors import UserError
from m2scale.inference.interpreter import Speech
from m2scale.inference.loaded import LoadedModel
from m2scale.inference.teacher import Teacher
from m2scale.inference.translator import Translator


@dataclass(frozen=True)
class Manner:
    """How one of our models is to translate."""

    domain: str | None = None
    glossary: Mapping[str, str] | None = None
    decoder: str | None = None
    wait: str | None = None
    documents: bool = False


@dataclass(frozen=True)
class OwnSystem:
    translator: Translator
    manner: Manner
    via: str | None = None

    def translate(
        self,
        lines: Sequence[str],
        source: str,
        targets: Sequence[str],
        beam: int | None,
        documents: Sequence[str | None] = (),
        pictures: Sequence[str] = (),
    ) -> dict[str, list[str]]:
        """Only a line that comes word by word is split, since its end cannot be known in time otherwise."""
        options: dict[str, Any] = vars(self.manner) | {
            "via": self.via,
            "beam": beam,
            "split": self.manner.wait is not None,
        }
        if options.pop("documents"):
            runs = groupby(range(len(lines)), lambda row: (documents and documents[row]) or row)
            whole = [[lines[row] for row in rows] for _, rows in runs]
            written = {code: self.translator.translate_documents(whole, source, code, **options) for code in targets}
            return {code: [line for document in own for line in document] for code, own in written.items()}
        pack = self.translator._model.folder.index.packs.get(self.manner.decoder or "")
        shown = pictures if pictures and pack and pack.settings.reads_pictures else None
        found = self.translator.candidates(lines, source, targets, pictures=shown, **options)
        return {target: [best.text for best, *_ in own] for target, own in found.items()}

    def interpret(self, lines: Sequence[str], source: str, target: str) -> list[Speech]:
        assert self.manner.wait is not None
        return self.translator._speeches(
            lines, source, target, self.manner.wait, self.manner.domain, self.manner.decoder
        )

    def score(self, sources: Sequence[str], targets: Sequence[str], source: str, target: str) -> list[float]:
        return self.translator.score(sources, targets, source, target, domain=self.manner.domain)


System = OwnSystem | Teacher


def load_system(name: str, device: str, precision: str, manner: Manner | None = None) -> System:
    model = open_model(name)
    if not isinstance(model, Pretrained):
        return OwnSystem(Translator(LoadedModel(model, device, precision, max_languages=16)), manner or Manner())
    if manner and any(vars(manner).values()):
        raise UserError(f"{name} is a teacher, which takes no domain, glossary, decoder or documents, and cannot wait.")
    return Teacher(model, device, precision)
