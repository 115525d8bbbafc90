"""One of our models or a teacher, behind the interface that scoring needs of both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby

from m2scale.artifacts.pretrained import Pretrained, open_model
from m2scale.errors import UserError
from m2scale.inference.loaded import LoadedModel
from m2scale.inference.options import DecodeOptions
from m2scale.inference.router import Router
from m2scale.inference.teacher import Teacher


@dataclass(frozen=True)
class ModularSystem:
    """An m2scale model, with the options to evaluate it with."""

    router: Router
    options: DecodeOptions
    via: str | None = None  # in place of the options', since each direction is scored by more than one route

    def translate(
        self,
        lines: Sequence[str],
        source: str,
        targets: Sequence[str],
        beam: int | None,
        documents: Sequence[str | None] = (),
        pictures: Sequence[str] = (),
    ) -> dict[str, list[str]]:
        """A test set's line is translated whole. Only simultaneous translation splits it, to find its end in time."""
        options = replace(self.options, via=self.via, beam=beam, split=self.options.wait is not None)
        if options.documents:
            runs = groupby(range(len(lines)), lambda row: (documents and documents[row]) or row)
            whole = [[lines[row] for row in rows] for _, rows in runs]
            translate = partial(self.router.translate_documents, whole, source, options=options)
            return {code: list(chain.from_iterable(translate(code))) for code in targets}
        if pictures and options.decoder in self.router.folder.pack_names(option="pictures"):
            options = replace(options, pictures=pictures)
        found = self.router.candidates(lines, source, targets, options)
        return {target: [best.text for best, *_ in translated] for target, translated in found.items()}

    def score(self, sources: Sequence[str], targets: Sequence[str], source: str, target: str) -> list[float]:
        return self.router.score(sources, targets, source, target, self.options.domain)


System = ModularSystem | Teacher


def load_system(name: str, device: str, precision: str, options: DecodeOptions | None = None) -> System:
    model, options = open_model(name), options or DecodeOptions()
    if not isinstance(model, Pretrained):
        return ModularSystem(Router(LoadedModel(model, device, precision, max_languages=16)), options)
    if options.domain or options.glossary or options.decoder or options.pack_option:
        raise UserError(f"{name} is a teacher, which takes no domain, glossary, decoder or documents, and cannot wait.")
    return Teacher(model, device, precision)
