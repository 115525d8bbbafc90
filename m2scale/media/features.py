"""One way in for speech, pictures and a pretrained encoder's text: training and translation both go through it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from m2scale.config.pack import Pack
from m2scale.data.vocabulary import normalize
from m2scale.errors import UserError
from m2scale.media import audio, pictures
from m2scale.media.files import TooLargeError, attach
from m2scale.media.hub import load, quiet_transformers

MAX_TEXT_PIECES = 256
_AT_ONCE = 32


@dataclass(frozen=True)
class FeatureKind:
    medium: Literal["speech", "picture", "text"]
    encoder: str | None
    pixels: int

    @classmethod
    def of(cls, pack: Pack) -> "FeatureKind":
        return cls(
            "picture" if pack.reads_pictures else "speech" if pack.kind == "speech" else "text",
            pack.encoder,
            pack.pixels,
        )

    def width(self) -> int:
        if self.encoder:
            return load(quiet_transformers(self.encoder, "media").AutoConfig, self.encoder).hidden_size
        return audio.STACKED * audio.BANDS if self.medium == "speech" else 3 * pictures.PATCH**2


class Features:
    def __init__(self, kind: FeatureKind, device: str) -> None:
        self._kind, self._encoder = kind, _encoder(kind, device) if kind.encoder else None

    def read(self, given: str) -> Any:
        """What `of` takes for one row of a corpus: a file's name, or the text. It raises if that cannot be used."""
        if self._kind.medium == "speech":
            samples = audio.read_samples(attach(given), audio.MAX_CLIP_SECONDS)
            if not (spoken := next(audio.utterances(samples, len(samples), at_pauses=False), None)):
                raise UserError(f"{given:.300} is silent.")
            return samples[spoken]
        if self._kind.medium == "picture":
            size = self._kind.pixels if self._encoder else pictures.GRID * pictures.PATCH
            return pictures.read_pixels(attach(given), size)
        if self._encoder and self._encoder.length(given) > MAX_TEXT_PIECES:
            raise TooLargeError(f"A sentence has over {MAX_TEXT_PIECES} pieces, the limit. Split it: {given:.40}…")
        return normalize(given)

    def of(self, items: Sequence[Any]) -> list[np.ndarray]:
        """[rows, width] for each, in half precision."""
        plain = audio.log_mel if self._kind.medium == "speech" else pictures.patches
        order, found = sorted(range(len(items)), key=lambda n: len(items[n])), dict[int, np.ndarray]()
        for first in range(0, len(items), _AT_ONCE):
            some = [items[n] for n in order[first : first + _AT_ONCE]]
            made = self._encoder(some) if self._encoder else map(plain, some)
            found.update(zip(order[first:], (each.astype(np.float16) for each in made), strict=False))
        return [found[n] for n in range(len(items))]


@lru_cache(maxsize=2)
def _encoder(kind: FeatureKind, device: str) -> Any:
    assert kind.encoder is not None
    quiet_transformers(kind.encoder, "media")
    from m2scale.kernels.hardware import choose_device
    from m2scale.media.encoders import PictureEncoder, SpeechEncoder, TextEncoder

    classes = {"speech": SpeechEncoder, "picture": PictureEncoder, "text": TextEncoder}
    return classes[kind.medium](kind.encoder, choose_device(device))
