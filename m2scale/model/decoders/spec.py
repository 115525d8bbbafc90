"""From a decoder pack's settings to its size and its class."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from m2scale.config import schema
from m2scale.model.decoders.kinds import COPIES, abilities_of

if TYPE_CHECKING:
    from m2scale.model.decoders.pack import PackDecoder


@dataclass(frozen=True)
class DecoderPackSpec:
    shape: schema.Model
    stack: int  # the parameters of the ordinary decoder's layers
    adapter: int

    def parameters(self) -> int:
        pack, width = self.shape.pack, self.shape.width
        assert pack is not None
        square, head = (width + 1) * width, width + 1
        parallel = square + COPIES * width
        own = {
            "ctc": parallel + head,
            "masked": parallel + square + head,
            "blocks": pack.block * width,
            "fertility": parallel + 2 * square + head,
            "asynchronous": square,
            "synchronous": width,
            "simultaneous": head + 2,
        }
        return abilities_of(pack).stacks * self.stack + own.get(pack.kind, 0)

    def build(self) -> "PackDecoder":
        from m2scale.model.decoders.agreement import AgreementDecoder
        from m2scale.model.decoders.asynchronous import AsynchronousDecoder
        from m2scale.model.decoders.blocks import BlocksDecoder
        from m2scale.model.decoders.ctc import CtcDecoder
        from m2scale.model.decoders.fertility import FertilityDecoder
        from m2scale.model.decoders.masked import MaskedDecoder
        from m2scale.model.decoders.pack import ForwardDecoder
        from m2scale.model.decoders.reversed import RerankedDecoder, ReversedDecoder
        from m2scale.model.decoders.simultaneous import SimultaneousDecoder
        from m2scale.model.decoders.synchronous import SynchronousDecoder

        classes: dict[str, type[PackDecoder]] = {
            "causal": ForwardDecoder,
            "ctc": CtcDecoder,
            "masked": MaskedDecoder,
            "blocks": BlocksDecoder,
            "fertility": FertilityDecoder,
            "reversed": ReversedDecoder,
            "reranked": RerankedDecoder,
            "agreement": AgreementDecoder,
            "asynchronous": AsynchronousDecoder,
            "synchronous": SynchronousDecoder,
            "simultaneous": SimultaneousDecoder,
        }
        assert self.shape.pack is not None
        return classes[self.shape.pack.kind](self.shape, self.adapter)
