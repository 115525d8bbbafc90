"""A copy of the ordinary decoder, trained further. It is the control for the other decoders."""

from m2scale.packs.common.kinds import CAUSAL_DECODER, DecoderKind

KINDS = {"causal": DecoderKind(decoder=CAUSAL_DECODER, exportable=True)}
