"""From a decoder pack's settings to its size and its class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from m2scale.config import schema
from m2scale.model.decoders.kinds import COPIES, abilities_of
from m2scale.model.readers.spec import gated_attention_size

if TYPE_CHECKING:
    from torch import nn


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
            "speech": width,
            "cache": 4 * width * width + 3 * width,
            **dict.fromkeys(("cascaded", "double-attention"), self.shape.decoder_layers * gated_attention_size(width)),
        }
        return abilities_of(pack).stacks * self.stack + own.get(pack.kind, 0)

    def build(self) -> "nn.Module":
        from m2scale.model.decoders.agreement import AgreementDecoder
        from m2scale.model.decoders.asynchronous import AsynchronousDecoder
        from m2scale.model.decoders.blocks import BlocksDecoder
        from m2scale.model.decoders.cache import CacheDecoder
        from m2scale.model.decoders.ctc import CtcDecoder
        from m2scale.model.decoders.fertility import FertilityDecoder
        from m2scale.model.decoders.gated import GatedDecoder
        from m2scale.model.decoders.interactive import InteractiveDecoder
        from m2scale.model.decoders.masked import MaskedDecoder
        from m2scale.model.decoders.pack import ForwardDecoder
        from m2scale.model.decoders.reversed import RerankedDecoder, ReversedDecoder
        from m2scale.model.decoders.simultaneous import SimultaneousDecoder
        from m2scale.model.decoders.synchronous import SynchronousDecoder

        classes: dict[str, Callable[[schema.Model, int], nn.Module]] = {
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
            "concatenation": ForwardDecoder,
            "two-pass": ForwardDecoder,
            "cascaded": GatedDecoder,
            "double-attention": GatedDecoder,
            "cache": CacheDecoder,
            "speech": InteractiveDecoder,
        }
        assert self.shape.pack is not None
        return classes[self.shape.pack.kind](self.shape, self.adapter)
