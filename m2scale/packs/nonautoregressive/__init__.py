"""Non-autoregressive and semi-autoregressive decoders, which generate several tokens at once."""

from collections.abc import Callable

from m2scale.config import schema
from m2scale.pack_kind import SearchCapabilities
from m2scale.packs.common.kinds import DecoderKind, LazyModule, linear

COPIES = 8  # how many copies of one source state a decoder can tell apart


def _kind(path: str, setting: str, parameters: Callable[[schema.Model], int], has_beam: bool = False) -> DecoderKind:
    search = SearchCapabilities(default_beam=1, has_beam=has_beam, stepwise=False)
    decoder = LazyModule(f"nonautoregressive.{path}", parameters, stacks=1)
    return DecoderKind(settings=("distil", setting), search=search, decoder=decoder, distilled=True)


def _parallel(width: int, square_layers: int) -> int:
    """The parameters of the vectors that number the copies, of some square linear layers, and of one scalar head."""
    return COPIES * width + square_layers * linear(width, width) + linear(width, 1)


KINDS = {
    "ctc": _kind("ctc:CtcDecoder", "stretch", lambda m: _parallel(m.width, 1)),
    "masked": _kind("masked:MaskPredictDecoder", "passes", lambda m: _parallel(m.width, 2), has_beam=True),
    "blocks": _kind("blocks:SemiAutoregressiveDecoder", "block", lambda m: m.pack_settings.block * m.width),
    "fertility": _kind("fertility:FertilityDecoder", "copies", lambda m: _parallel(m.width, 3)),
}
