"""Document-level translation, which also reads the sentences around the one that it translates."""

from collections.abc import Callable
from typing import Any

from m2scale.config.pack import Pack
from m2scale.model.specs import layer_parameters
from m2scale.packs.common.context_term import EncodesContext
from m2scale.packs.common.kinds import (
    FORWARD_DECODER,
    GATED_DECODER,
    ContextKind,
    LazyModule,
    gated_attention_parameters,
)


class DocumentKind(ContextKind):
    def context_offsets(self, pack: Pack) -> tuple[int, ...]:
        return (*range(-pack.context, 0), *([1] if pack.kind == "two-pass" else []))

    def translator(self, model: Any, source: str, options: Any) -> Any:
        from m2scale.packs.common.context_pipeline import ContextPipeline
        from m2scale.packs.document.translator import DocumentTranslator

        options.refuse("Documents", "pictures")
        return DocumentTranslator(ContextPipeline.of(model, source, options), options.documents)


def _kind(encoder: str, parameters: Callable[[Any], int], decoder: LazyModule, drafts: bool = False) -> DocumentKind:
    module, terms = LazyModule(f"document.encoders:{encoder}", parameters), (EncodesContext(drafts),)
    return DocumentKind(settings=("context",), option="documents", encoder=module, decoder=decoder, terms=terms)


def _cascaded_parameters(model: Any) -> int:
    return model.pack.context * model.width + layer_parameters(model, 1) + gated_attention_parameters(model)


_CACHE_DECODER = LazyModule("document.cache_decoder:CacheDecoder", lambda m: 4 * m.width**2 + 3 * m.width)
KINDS = {
    "concatenation": _kind("Concatenation", lambda m: 2 * m.pack.context * m.width, FORWARD_DECODER),
    "cascaded": _kind("Cascaded", _cascaded_parameters, GATED_DECODER),
    "cache": _kind("Cache", lambda m: 3 * m.width, _CACHE_DECODER),
    "two-pass": _kind("TwoPass", lambda m: (m.pack.context + 2) * m.width, FORWARD_DECODER, drafts=True),
}
