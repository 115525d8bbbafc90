"""Turns speech, pictures and a pretrained encoder's text into features, for training and translation alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from m2scale.config.pack import Pack
from m2scale.data.vocabulary import normalize
from m2scale.errors import UserError
from m2scale.media import audio, decoding, pictures
from m2scale.media.files import TooLargeError, attach
from m2scale.media.hub import Snapshot, import_transformers

MAX_TEXT_PIECES = 256
BATCH_SIZE = 32


@dataclass(frozen=True)
class FeatureKind:
    """All that decides an input's features. It is part of the key under which prepared features are stored."""

    medium: Literal["speech", "picture", "text"]
    encoder: str | None
    pixels: int
    revision: str | None = None  # the encoder's; see Snapshot.revision

    @classmethod
    def of(cls, pack: Pack) -> "FeatureKind":
        assert pack.traits.medium is not None
        return cls(pack.traits.medium, pack.encoder, pack.pixels, pack.encoder_revision)

    def snapshot(self) -> Snapshot:
        """The encoder at the recorded revision. A folder that has changed since is refused."""
        assert self.encoder is not None
        import_transformers(self.encoder, "media")
        snapshot = Snapshot.resolve(self.encoder, self.revision)
        if snapshot.is_folder and self.revision and snapshot.revision() != self.revision:
            raise UserError(
                f"The encoder {self.encoder} has changed since the pack was trained with it (its digest was "
                f"{self.revision}). Put its earlier files back, or train the pack again in a new run_dir."
            )
        return snapshot

    def width(self) -> int:
        if not self.encoder:
            return audio.STACKED * audio.BANDS if self.medium == "speech" else 3 * pictures.PATCH**2
        config = self.snapshot().load(import_transformers(self.encoder, "media").AutoConfig)
        if width := getattr(getattr(config, "vision_config", config), "hidden_size", None):
            return width
        raise UserError(f"{self.encoder} is a {config.model_type:.40} model, and no Transformer encoder.")


class Features:
    """`read` decodes one input, and `of` makes the features of many."""

    def __init__(self, kind: FeatureKind, device: str) -> None:
        # Checked here, since in `read` a missing library would pass for a damaged file.
        if kind.medium == "speech":
            decoding.require_decoder()
        elif kind.medium == "picture":
            pictures.require_decoder()
        if kind.encoder and Snapshot(kind.encoder).is_folder:
            kind = replace(kind, revision=kind.snapshot().revision())  # each time, since a folder can change
        self._kind, self._encoder = kind, _load_encoder(kind, device) if kind.encoder else None

    def read(self, cell: str) -> Any:
        """Decodes a file by its name, or normalizes a text. Raises UserError if the input cannot be used."""
        if self._kind.medium == "speech":
            samples = audio.read_samples(attach(cell), audio.MAX_CLIP_SECONDS)
            if not (spoken := next(audio.utterances(samples, len(samples), at_pauses=False), None)):
                raise UserError(f"{cell:.300} is silent.")
            return samples[spoken]
        if self._kind.medium == "picture":
            size = self._kind.pixels if self._encoder else pictures.GRID * pictures.PATCH
            return pictures.read_pixels(attach(cell), size)
        if self._encoder and self._encoder.length(cell) > MAX_TEXT_PIECES:
            raise TooLargeError(f"A sentence has over {MAX_TEXT_PIECES} pieces, the limit. Split it: {cell:.40}…")
        return normalize(cell)

    def of(self, items: Sequence[Any]) -> list[np.ndarray]:
        """For each result of `read`, its features as [rows, width] in half precision."""
        plain = audio.log_mel if self._kind.medium == "speech" else pictures.patches
        order, found = sorted(range(len(items)), key=lambda n: len(items[n])), dict[int, np.ndarray]()
        for first in range(0, len(items), BATCH_SIZE):
            batch = [items[n] for n in order[first : first + BATCH_SIZE]]
            features = self._encoder(batch) if self._encoder else map(plain, batch)
            found.update(zip(order[first:], (each.astype(np.float16) for each in features), strict=False))
        return [found[n] for n in range(len(items))]


@lru_cache(maxsize=2)
def _load_encoder(kind: FeatureKind, device: str) -> Any:
    snapshot = kind.snapshot()
    from m2scale.kernels.hardware import choose_device
    from m2scale.media.encoders import PictureEncoder, SpeechEncoder, TextEncoder

    classes = {"speech": SpeechEncoder, "picture": PictureEncoder, "text": TextEncoder}
    return classes[kind.medium](snapshot, choose_device(device))
