"""Decoders that generate from right to left, alone or together with one that generates from left to right."""

from m2scale.pack_kind import SearchCapabilities
from m2scale.packs.common.kinds import DecoderKind, LazyModule, linear

_REVERSED = LazyModule("bidirectional.reversed:ReversedDecoder", stacks=1)
_RERANKED = LazyModule("bidirectional.reversed:RerankedDecoder", stacks=1)
_AGREEMENT = LazyModule("bidirectional.agreement:AgreementDecoder", stacks=2)
_ASYNCHRONOUS = LazyModule("bidirectional.asynchronous:AsynchronousDecoder", lambda m: linear(m.width, m.width), 2)
_SYNCHRONOUS = LazyModule("bidirectional.synchronous:SynchronousDecoder", lambda m: m.width, stacks=1)
_BEAM, _BEAM_OR_SAMPLING = SearchCapabilities(), SearchCapabilities(samples=True)

KINDS = {
    "reversed": DecoderKind(decoder=_REVERSED, search=_BEAM),
    "reranked": DecoderKind(decoder=_RERANKED, search=_BEAM),
    "agreement": DecoderKind(
        decoder=_AGREEMENT, search=_BEAM_OR_SAMPLING, settings=("distil", "agreement"), exportable=True
    ),
    "asynchronous": DecoderKind(decoder=_ASYNCHRONOUS, search=_BEAM_OR_SAMPLING),
    "synchronous": DecoderKind(decoder=_SYNCHRONOUS, search=SearchCapabilities(even_beam=True)),
}
