"""The states of a frozen Hugging Face encoder, for speech, pictures or text. No code of theirs runs."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
import transformers

from m2scale import storage
from m2scale.errors import UserError
from m2scale.media.audio import FRAME, RATE
from m2scale.media.hub import load
from m2scale.media.pictures import GRID


class _Encoder:
    def __init__(self, name: str, device: torch.device, takes: Sequence[str], what: str) -> None:
        self._model, self._device = load(transformers.AutoModel, name, dtype=torch.float32).eval().to(device), device
        if self._model.main_input_name not in takes:
            raise UserError(f"{name.removeprefix(storage.HUGGING_FACE)} does not read {what}.")


class SpeechEncoder(_Encoder):
    """Whisper, or one that reads the waveform, as wav2vec 2.0 does. Both have two states for each of our frames."""

    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__(name, device, ("input_features", "input_values"), "speech")
        self._extractor = load(transformers.AutoFeatureExtractor, name)

    @torch.inference_mode()
    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """One at a time, since padding would change their states."""
        return [F.avg_pool1d(self._states(clip).T, 2, ceil_mode=True).T.cpu().numpy() for clip in clips]

    def _states(self, samples: np.ndarray) -> torch.Tensor:
        samples = np.pad(samples, (0, max(0, 2 * FRAME - len(samples))))
        given = self._extractor(samples, sampling_rate=RATE, padding="longest", return_tensors="pt").to(self._device)
        if self._model.config.model_type != "whisper":
            return self._model(**given).last_hidden_state[0]
        # Its own forward pass wants every clip padded to 30 seconds, which costs a sentence ten times as much.
        whisper = self._model.encoder
        x = F.gelu(whisper.conv2(F.gelu(whisper.conv1(given["input_features"])))).mT
        x = x + whisper.embed_positions.weight[: x.shape[1]]
        for layer in whisper.layers:
            x = layer(x, None)
        return whisper.layer_norm(x)[0]


class PictureEncoder(_Encoder):
    """A vision Transformer, such as DINOv2."""

    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__(name, device, ("pixel_values",), "pictures")
        if not hasattr(self._model.config, "patch_size"):
            raise UserError(f"{name} is no vision Transformer, so it has no patches to attend to.")
        self._processor = load(transformers.AutoImageProcessor, name)

    @torch.inference_mode()
    def __call__(self, pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
        scaled = (np.stack(pictures) - self._processor.image_mean) / self._processor.image_std
        pixels = torch.from_numpy(scaled).permute(0, 3, 1, 2).float().to(self._device)
        states = self._model(pixel_values=pixels, interpolate_pos_encoding=True).last_hidden_state
        side = pixels.shape[2] // self._model.config.patch_size
        parts = F.adaptive_avg_pool2d(states[:, -side * side :].mT.unflatten(2, (side, side)), GRID)
        return list(torch.cat([states[:, :1], parts.flatten(2).mT], 1).cpu().numpy())


class TextEncoder(_Encoder):
    def __init__(self, name: str, device: torch.device) -> None:
        super().__init__(name, device, ("input_ids",), "text")
        self._tokenizer = load(transformers.AutoTokenizer, name)

    def length(self, text: str) -> int:
        return len(self._tokenizer(text, split_special_tokens=True).input_ids)

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> list[np.ndarray]:
        given = self._tokenizer(list(texts), padding=True, split_special_tokens=True, return_tensors="pt")
        encoder = self._model.get_encoder() if self._model.config.is_encoder_decoder else self._model
        states = encoder(**given.to(self._device)).last_hidden_state
        return [own[mask.bool()].cpu().numpy() for own, mask in zip(states, given["attention_mask"], strict=True)]
