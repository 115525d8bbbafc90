"""Decoders that generate from right to left, alone or together with one that generates from left to right."""

from typing import Any

from m2scale.artifacts.model_folder import ModelFolder
from m2scale.data.prepared import Manifest
from m2scale.model.keys import ModuleKey
from m2scale.pack_kind import SearchCapabilities
from m2scale.packs.common.kinds import DecoderKind, LazyModule, linear


class TwoDecoderKind(DecoderKind):
    """Its right-to-left half starts as the model's own right-to-left pack, if that has one for the language."""

    def initial_weights(self, key: ModuleKey, module: Any, base: ModelFolder, manifest: Manifest) -> dict[str, Any]:
        weights = super().initial_weights(key, module, base, manifest)
        for name, pack in sorted(base.index.packs.items()):
            if (
                pack.settings.kind in ("reversed", "reranked")
                and str(theirs := key._replace(pack=name)) in pack.modules
            ):
                trained = base.with_pack(name).weights(theirs)
                return weights | {f"backwards.{part.removeprefix('stack.')}": each for part, each in trained.items()}
        return weights


_REVERSED = LazyModule("bidirectional.reversed:ReversedDecoder", stacks=1)
_RERANKED = LazyModule("bidirectional.reversed:RerankedDecoder", stacks=1)
_AGREEMENT = LazyModule("bidirectional.agreement:AgreementDecoder", stacks=2)
_ASYNCHRONOUS = LazyModule("bidirectional.asynchronous:AsynchronousDecoder", lambda m: linear(m.width, m.width), 2)
_SYNCHRONOUS = LazyModule("bidirectional.synchronous:SynchronousDecoder", lambda m: m.width, stacks=1)
_BEAM, _BEAM_OR_SAMPLING = SearchCapabilities(), SearchCapabilities(samples=True)

KINDS = {
    "reversed": DecoderKind(decoder=_REVERSED, search=_BEAM),
    "reranked": DecoderKind(decoder=_RERANKED, search=_BEAM),
    "agreement": TwoDecoderKind(
        decoder=_AGREEMENT, search=_BEAM_OR_SAMPLING, settings=("distil", "agreement"), exportable=True
    ),
    "asynchronous": TwoDecoderKind(decoder=_ASYNCHRONOUS, search=_BEAM_OR_SAMPLING),
    "synchronous": DecoderKind(decoder=_SYNCHRONOUS, search=SearchCapabilities(even_beam=True)),
}
