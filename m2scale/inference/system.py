"""One of our models or a teacher, behind what scoring asks of both. A line is taken whole, as a test set's unit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from m2scale.artifacts.pretrained import Pretrained, open_model
from m2scale.errors import UserError
from m2scale.inference.loaded import LoadedModel
from m2scale.inference.teacher import Teacher
from m2scale.inference.translator import Translator


@dataclass(frozen=True)
class OwnSystem:
    translator: Translator
    domain: str | None
    glossary: Mapping[str, str] | None

    def translate(self, lines: Sequence[str], source: str, targets: Sequence[str], beam: int) -> dict[str, list[str]]:
        found = self.translator.candidates(
            lines, source, targets, beam=beam, glossary=self.glossary, split=False, domain=self.domain
        )
        return {target: [best.text for best, *_ in own] for target, own in found.items()}

    def score(self, sources: Sequence[str], targets: Sequence[str], source: str, target: str) -> list[float]:
        return self.translator.score(sources, targets, source, target, domain=self.domain)


System = OwnSystem | Teacher


def load_system(
    name: str, device: str, precision: str, domain: str | None = None, glossary: Mapping[str, str] | None = None
) -> System:
    model = open_model(name)
    if not isinstance(model, Pretrained):
        return OwnSystem(Translator(LoadedModel(model, device, precision, max_languages=16)), domain, glossary)
    if domain or glossary:
        raise UserError(f"{name} is a teacher, which takes neither a domain nor a glossary.")
    return Teacher(model, device, precision)
