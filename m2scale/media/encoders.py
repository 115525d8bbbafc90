"""The hidden states of a frozen Hugging Face encoder, for speech, pictures or text."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers

from m2scale.errors import UserError
from m2scale.media.audio import FRAME, RATE
from m2scale.media.hub import Snapshot
from m2scale.media.pictures import GRID

# No hidden state depends on these, and many published checkpoints leave them out.
_UNUSED_WEIGHTS = re.compile(r"^(decoder|pooler)\.|(^|\.)(masked_spec_embed|mask_token)$")


def _load(snapshot: Snapshot) -> Any:
    return snapshot.load_weights(transformers.AutoModel, torch.float32, _UNUSED_WEIGHTS)


def _require_input(snapshot: Snapshot, model: Any, input_names: Sequence[str], medium: str) -> None:
    if model.main_input_name not in input_names:
        raise UserError(f"{snapshot.path} does not read {medium}.")


class SpeechEncoder:
    """Whisper, or a model that reads the waveform, as wav2vec 2.0 does. Both give two states for each frame."""

    def __init__(self, snapshot: Snapshot, device: torch.device) -> None:
        self._model, self._device = _load(snapshot).to(device), device
        _require_input(snapshot, self._model, ("input_features", "input_values"), "speech")
        self._extractor = snapshot.load(transformers.AutoFeatureExtractor)

    @torch.inference_mode()
    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Encodes the clips one at a time, since padding would change their states."""
        return [F.avg_pool1d(self._states(clip).T, 2, ceil_mode=True).T.cpu().numpy() for clip in clips]

    def _states(self, samples: np.ndarray) -> torch.Tensor:
        samples = np.pad(samples, (0, max(0, 2 * FRAME - len(samples))))
        inputs = self._extractor(samples, sampling_rate=RATE, padding="longest", return_tensors="pt").to(self._device)
        if self._model.config.model_type != "whisper":
            return self._model(**inputs).last_hidden_state[0]
        # Its own forward pass wants every clip padded to 30 seconds, which costs a sentence ten times as much.
        whisper = self._model.encoder
        x = F.gelu(whisper.conv2(F.gelu(whisper.conv1(inputs["input_features"])))).mT
        x = x + whisper.embed_positions.weight[: x.shape[1]]
        for layer in whisper.layers:
            x = layer(x, None)
        return whisper.layer_norm(x)[0]


class PictureEncoder:
    """A vision Transformer, such as DINOv2 or ViT-MAE, or the vision tower of CLIP or SigLIP."""

    def __init__(self, snapshot: Snapshot, device: torch.device) -> None:
        model = _load(snapshot)
        self._is_tower = hasattr(model.config, "vision_config")
        if self._is_tower:
            model = getattr(model, "vision_model", model)
        _require_input(snapshot, model, ("pixel_values",), "pictures")
        if not hasattr(model.config, "patch_size"):
            raise UserError(f"{snapshot.name} is no vision Transformer, so it has no patches to attend to.")
        if model.config.model_type == "siglip2_vision_model":
            raise UserError(f"{snapshot.name} is a NaFlex model. Choose a SigLIP 2 of fixed resolution.")
        if model.config.model_type == "vit_mae":
            model.config.mask_ratio = 0.0
        self._model, self._device = model.to(device), device
        self._processor = snapshot.load(transformers.AutoImageProcessor)

    @torch.inference_mode()
    def __call__(self, pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
        """For each picture, one state for the whole of it, and then the mean state of each cell of the grid."""
        scaled = (np.stack(pictures) - self._processor.image_mean) / self._processor.image_std
        pixels = torch.from_numpy(scaled).permute(0, 3, 1, 2).float().to(self._device)
        side, options = pixels.shape[2] // self._model.config.patch_size, {}
        if self._model.config.model_type == "vit_mae":  # it sorts the patches by this noise, even when it masks none
            options["noise"] = torch.arange(side * side, device=self._device).expand(len(pixels), -1)
        states = self._model(pixel_values=pixels, interpolate_pos_encoding=True, **options).last_hidden_state
        # SigLIP has no class token. A standalone model always gives its first state, as stored packs expect.
        pooled = self._is_tower and states.shape[1] == side * side
        whole = states.mean(1, keepdim=True) if pooled else states[:, :1]
        cells = F.adaptive_avg_pool2d(states[:, -side * side :].mT.unflatten(2, (side, side)), GRID)
        return list(torch.cat([whole, cells.flatten(2).mT], 1).cpu().numpy())


class TextEncoder:
    """A model such as BERT, or the encoder of one such as mT5."""

    def __init__(self, snapshot: Snapshot, device: torch.device) -> None:
        self._model, self._device = _load(snapshot).to(device), device
        _require_input(snapshot, self._model, ("input_ids",), "text")
        if hasattr(self._model.config, "vision_config"):
            raise UserError(f"{snapshot.path} does not read text without a picture.")
        self._tokenizer = snapshot.load_tokenizer()

    def length(self, text: str) -> int:
        return len(self._tokenizer(text, split_special_tokens=True).input_ids)

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> list[np.ndarray]:
        inputs = self._tokenizer(list(texts), padding=True, split_special_tokens=True, return_tensors="pt")
        encoder = self._model.get_encoder() if self._model.config.is_encoder_decoder else self._model
        states = encoder(**inputs.to(self._device)).last_hidden_state
        return [row[mask.bool()].cpu().numpy() for row, mask in zip(states, inputs["attention_mask"], strict=True)]
