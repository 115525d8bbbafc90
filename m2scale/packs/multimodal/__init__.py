"""Multimodal translation, which also reads a picture of what the sentence describes."""

from dataclasses import dataclass
from typing import Any, Literal

from m2scale.media.pictures import GRID
from m2scale.model.specs import layer_parameters
from m2scale.packs.common.context_term import EncodesContext
from m2scale.packs.common.kinds import GATED_DECODER, ContextKind, LazyModule, linear
from m2scale.packs.multimodal.training import DropPictures, PictureLoss
from m2scale.tasks.task import Term, Transform

PICTURE_ROWS, LATENT_WIDTH = 1 + GRID * GRID, 32


@dataclass(frozen=True)
class PictureKind(ContextKind):
    settings: tuple[str, ...] = ("encoder", "encoder_revision", "pixels")
    option: Literal["pictures"] = "pictures"
    medium: Literal["picture"] = "picture"
    transforms: tuple[Transform, ...] = (DropPictures(),)
    terms: tuple[Term, ...] = (EncodesContext(),)

    def translator(self, model: Any, source: str, options: Any) -> Any:
        from m2scale.packs.common.context_pipeline import ContextPipeline
        from m2scale.packs.multimodal.translator import PictureTranslator

        return PictureTranslator(ContextPipeline.of(model, source, options), options.pictures)


def _patches(model: Any) -> int:
    return (model.pack.features + PICTURE_ROWS + 3) * model.width


def _mixing(model: Any) -> int:
    return layer_parameters(model, 1) + linear(model.width, model.width)


def _latent(model: Any) -> int:
    gaussians, output = (5 * model.width + 2) * 2 * LATENT_WIDTH, (2 * model.width + 2 + LATENT_WIDTH) * model.width
    return _patches(model) + gaussians + linear(LATENT_WIDTH, model.pack.features) + output


_IMAGINATION = LazyModule("multimodal.encoders:Imagination", lambda m: _mixing(m) + linear(m.width, m.pack.features))
_TOKENS = LazyModule("multimodal.encoders:PictureTokens", lambda m: _patches(m) + _mixing(m))
_WITH_LOSS = EncodesContext(), PictureLoss()
KINDS = {
    "picture-tokens": PictureKind(encoder=_TOKENS),
    "double-attention": PictureKind(
        encoder=LazyModule("multimodal.encoders:DoubleAttention", _patches), decoder=GATED_DECODER
    ),
    "imagination": PictureKind(encoder=_IMAGINATION, transforms=(), terms=_WITH_LOSS),
    "latent": PictureKind(encoder=LazyModule("multimodal.encoders:Latent", _latent), terms=_WITH_LOSS),
}
