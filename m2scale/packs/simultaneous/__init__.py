"""Simultaneous translation, which writes words before the source has ended: wait-k, and an adaptive policy."""

from collections.abc import Sequence
from typing import Any

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.errors import UserError
from m2scale.inference.options import DecodeOptions
from m2scale.packs.common.kinds import DecoderKind, LazyModule, linear
from m2scale.packs.simultaneous.lagging import lagging
from m2scale.packs.simultaneous.prefixes import Prefixes


class SimultaneousKind(DecoderKind):
    def choose_decoder(self, folder: ModelFolder, options: DecodeOptions) -> str | None:
        """Without a pack, or with a domain's, the ordinary decoder follows wait-k."""
        names = folder.pack_names(option="wait")
        if not options.decoder and len(names) > 1:
            raise UserError(f"The model has several decoders that wait: {', '.join(names)}. Name one.")
        return options.decoder or (names[0] if names and options.domain not in folder.index.packs else None)

    def translator(self, model: Any, source: str, options: DecodeOptions) -> Any:
        return None if options.wait is None else super().translator(model, source, options)

    def metrics(self, translations: Sequence[Any], sources: Sequence[str], references: Sequence[str]) -> dict[str, Any]:
        return lagging([text.state for text in translations], sources, references)


_DECODER = LazyModule("simultaneous.decoder:SimultaneousDecoder", lambda m: linear(m.width + 2, 1), stacks=1)
_ROUTE = "simultaneous.translator:SimultaneousRoute"
KINDS = {
    "simultaneous": SimultaneousKind(
        option="wait", line_translator=_ROUTE, decoder=_DECODER, distilled=True, terms=(Prefixes(),)
    )
}
