"""Speech recognition (ASR) with a pretrained Hugging Face model: Whisper, or a CTC model such as wav2vec 2.0."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import torch

from m2scale import storage
from m2scale.errors import UserError
from m2scale.languages.codes import language_name, plain_language
from m2scale.media.audio import FRAME, RATE, utterances
from m2scale.media.hub import Snapshot, import_transformers

_WHISPER_CODES = {"jv": "jw", "fil": "tl"}
_TRAINING_WEIGHTS = re.compile(r"\.masked_spec_embed$")  # published checkpoints leave them out
_PROMPT_TOKENS = 4  # the start, the language, the task, and the mark for no timestamps
_FREE_TOKENS, _TOKENS_A_SECOND = 24, 60  # enough for a script that Whisper spells in bytes
_LONGEST_UNDIVIDED, _LOOP_TOKENS = 6 * RATE, 4


class Recogniser(Protocol):
    def require_language(self, language: str) -> None: ...

    def transcribe(self, clips: Sequence[np.ndarray], language: str) -> list[str]:
        """The text of each clip, which lasts 30 seconds at most."""
        ...


@lru_cache(maxsize=1)
def load_recogniser(name: str, device: torch.device) -> Recogniser:
    if not name.startswith(storage.HUGGING_FACE):
        raise UserError("Name a speech recogniser as hf:NAME or hf:FOLDER, such as hf:openai/whisper-small.")
    transformers = import_transformers(name, "media")
    snapshot = Snapshot.resolve(storage.model_name(name))
    config = snapshot.load(transformers.AutoConfig)
    if config.model_type == "whisper":
        return _Whisper(snapshot, transformers, device)
    if not any(each.endswith("ForCTC") for each in config.architectures or ()):
        raise UserError(f"{name} is no speech recogniser. Choose Whisper, or a model that was fine-tuned with CTC.")
    if getattr(config, "adapter_attn_dim", None):
        raise UserError(f"{name} has an adapter for each language, which m2scale does not load. Choose another model.")
    return _Ctc(snapshot, transformers, device)


class _Whisper:
    def __init__(self, snapshot: Snapshot, transformers: Any, device: torch.device) -> None:
        self._name, self._device = snapshot.name, device
        self._model = snapshot.load_weights(transformers.AutoModelForSpeechSeq2Seq, torch.float32).to(device)
        self._extractor, self._tokenizer = snapshot.load(transformers.AutoFeatureExtractor), snapshot.load_tokenizer()

    def require_language(self, language: str) -> None:
        self._prompt(language)

    @torch.inference_mode()
    def transcribe(self, clips: Sequence[np.ndarray], language: str) -> list[str]:
        found = zip(clips, self._generate(clips, language), strict=True)
        return [text if has_ended else self._again(clip, language) for clip, (text, has_ended) in found]

    def _again(self, clip: np.ndarray, language: str) -> str:
        """For a clip whose text ran into the limit: it has more tokens than Whisper can write, or Whisper looped."""
        if len(clip) <= _LONGEST_UNDIVIDED:
            return self._generate([clip], language, no_repeat_ngram_size=_LOOP_TOKENS)[0][0]
        parts = [clip[span] for span in utterances(clip, len(clip) // FRAME * 2 // 3, at_pauses=False)]
        return " ".join(self.transcribe(parts, language)) if parts else ""

    def _prompt(self, language: str) -> dict[str, str]:
        """The language is always given, since Whisper often mistakes that of a short clip."""
        settings, code = self._model.generation_config, plain_language(language)
        is_multilingual = getattr(settings, "is_multilingual", True)
        if code == "en" and not is_multilingual:
            return {}
        token = f"<|{_WHISPER_CODES.get(code, code)}|>"
        if not is_multilingual or token not in getattr(settings, "lang_to_id", {}):
            raise UserError(f"{self._name} does not recognise {language_name(language)}.")
        return {"language": token, "task": "transcribe"}

    def _generate(self, clips: Sequence[np.ndarray], language: str, **options: int) -> list[tuple[str, bool]]:
        """Each text, and whether it ended by itself."""
        features = self._extractor(list(clips), sampling_rate=RATE, return_tensors="pt").input_features
        room = self._model.config.max_target_positions - _PROMPT_TOKENS
        limits = [min(room, _FREE_TOKENS + _TOKENS_A_SECOND * len(clip) // RATE) for clip in clips]
        settings = {"max_new_tokens": max(limits), **self._prompt(language)}
        rows = self._model.generate(features.to(self._device), **settings, **options).tolist()
        found, end = [], self._tokenizer.eos_token_id
        for row, limit in zip(rows, limits, strict=True):  # its own limit, so that it does not depend on its batch
            tokens = [token for token in row if token != end]
            found.append(
                (self._tokenizer.decode(tokens[:limit], skip_special_tokens=True).strip(), len(tokens) < limit)
            )
        return found


class _Ctc:
    def __init__(self, snapshot: Snapshot, transformers: Any, device: torch.device) -> None:
        self._device = device
        self._model = snapshot.load_weights(transformers.AutoModelForCTC, torch.float32, _TRAINING_WEIGHTS)
        self._extractor, self._tokenizer = snapshot.load(transformers.AutoFeatureExtractor), snapshot.load_tokenizer()
        self._model.to(device)

    def require_language(self, language: str) -> None:
        """Such a model does not record its language."""

    @torch.inference_mode()
    def transcribe(self, clips: Sequence[np.ndarray], language: str) -> list[str]:
        """One clip at a time, since padding would change the results."""
        return list(map(self._text, clips))

    def _text(self, samples: np.ndarray) -> str:
        samples = np.pad(samples, (0, max(0, 2 * FRAME - len(samples))))
        inputs = self._extractor(samples, sampling_rate=RATE, return_tensors="pt").to(self._device)
        text = self._tokenizer.decode(self._model(**inputs).logits[0].argmax(1).tolist())
        text = " ".join(text.replace(self._tokenizer.unk_token, "").split())
        return text.capitalize() if text.isupper() else text  # or the translation would be in capitals too
