"""The options of a translation, and which of them a decoder can follow. It needs no PyTorch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from m2scale.config import schema
from m2scale.config.pack import Pack
from m2scale.errors import UserError
from m2scale.search.beam import Search
from m2scale.text.pivot import AUTO, named_pivot


class _EndOfDocument(str):
    pass


END_OF_DOCUMENT = _EndOfDocument()  # among lines that are translated as documents; its translation is blank


@dataclass(frozen=True)
class DecodeOptions:
    """How to translate. docs/using.md explains each option."""

    n_best: int = 1
    via: str | None = AUTO
    beam: int | None = None  # by default the decoder's own
    length_penalty: float = Search.length_penalty
    no_repeat: int = 0
    glossary: Mapping[str, str] | None = None
    split: bool = True
    respell: bool = True
    domain: str | None = None
    decoder: str | None = None
    wait: int | str | None = None
    pictures: Sequence[str | None] | None = None  # one for each line
    documents: bool = False  # whether each line follows the one before, up to an END_OF_DOCUMENT
    asr: str | None = None  # a pretrained speech recogniser; each line is then the name of a recording

    @property
    def pack_option(self) -> str | None:
        """The option, if any is set, that only a kind of pack implements."""
        if self.documents:
            return "documents"
        return "wait" if self.wait is not None else "pictures" if self.pictures is not None else None

    def search(self, pack: Pack | None) -> Search:
        return search_for(pack, self.beam, self.length_penalty, self.no_repeat)

    def refuse(self, subject: str, *unsupported: str) -> None:
        """Raise UserError if any of these is asked for."""
        asked = {
            "a beam": self.beam not in (None, 1) or self.n_best != 1,
            "a glossary": self.glossary,
            "a pivot": named_pivot(self.via),
            "a length penalty": self.length_penalty != Search.length_penalty,
            "a ban on repeats": self.no_repeat,
            "a domain": self.domain,
            "a wait": self.wait is not None,
            "pictures": self.pictures is not None,
            "documents": self.documents,
        }
        if unmet := [name for name in unsupported if asked[name]]:
            raise UserError(f"{subject} cannot have {' or '.join(unmet)}.")


def search_for(
    pack: Pack | None, beam: int | None, length_penalty: float = Search.length_penalty, no_repeat: int = 0
) -> Search:
    """The search settings for a decoder, by default with its usual beam. Raises UserError if it cannot follow them."""
    if not pack:
        return Search(Search.beam if beam is None else beam, length_penalty, no_repeat)
    capabilities = pack.traits.search
    search = Search(capabilities.default_beam if beam is None else beam, length_penalty, no_repeat)
    if search.beam > 1 and not capabilities.has_beam:
        raise UserError(f"The {pack.title} writes one translation, and has no beam. Leave the beam and n-best out.")
    if no_repeat and not capabilities.stepwise:
        raise UserError(f"The {pack.title} writes several tokens at once, so it cannot avoid repeats.")
    if search.beam > 1 and search.beam % 2 and capabilities.even_beam:
        raise UserError(f"The {pack.title} sends half of its beam each way, so the beam must be even.")
    return search


def require_generation(pack: Pack, generation: schema.Generation) -> None:
    """Refuse a decoder that cannot write synthetic data in this way."""
    search_for(pack, generation.hypotheses)
    if pack.traits.has_context_encoder:
        raise UserError(f"The {pack.title} needs each sentence's context, and here each stands alone. Leave it out.")
    if generation.sampling and not pack.traits.search.samples:
        raise UserError(f"The {pack.title} does not write from left to right, so it cannot sample.")
