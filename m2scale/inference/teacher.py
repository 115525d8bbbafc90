"""Translates and scores with a Hugging Face model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from m2scale.artifacts.pretrained import Pretrained, Prompt
from m2scale.config.schema import Generation
from m2scale.data.vocabulary import normalize
from m2scale.errors import UserError
from m2scale.inference.precision import settle_precision
from m2scale.kernels.hardware import DTYPES, choose_device
from m2scale.kernels.int8 import Int8Linear
from m2scale.kernels.native import LANES
from m2scale.languages.direction import Direction
from m2scale.search.batching import batches_by_length
from m2scale.search.beam import Search
from m2scale.search.sampling import draw
from m2scale.search.stepper import IMPOSSIBLE
from m2scale.text.pipeline import Translation

_BATCH_TOKENS = {"cpu": 1536, "cuda": 8192}  # source tokens × beam
_LONGEST = 512  # tokens, unless its positions end sooner
_UNSCORED = -100


class Teacher:
    def __init__(self, model: Pretrained, device: str, precision: str) -> None:
        self._model, self._tokenizer, self.device = model, model.tokenizer, choose_device(device)
        precision = settle_precision(precision, self.device, model.config.d_model)
        self._network = model.load_weights(DTYPES.get(precision, torch.float32)).to(self.device)
        self._positions = min(getattr(model.config, "max_position_embeddings", _LONGEST), _LONGEST)
        self.max_tokens = self._positions * 15 // 16  # the rest is for the prompt
        if precision == "int8":
            _quantize(self._network)

    def token_counts(self, texts: list[str], language: str) -> list[int]:
        return list(map(len, self._tokenizer(texts, add_special_tokens=False).input_ids)) if texts else []

    def translate(
        self, lines: Sequence[str], source: str, targets: Sequence[str], beam: int | None
    ) -> dict[str, list[str]]:
        texts, how, seeds = (
            list(map(normalize, lines)),
            Generation(beam=Search(Search.beam if beam is None else beam).beam),
            np.zeros(len(lines), np.uint64),
        )
        return {code: [text for text, _ in self._write(texts, Direction(source, code), how, seeds)] for code in targets}

    def generate(self, texts: list[str], pair: Direction, how: Generation, seeds: np.ndarray) -> list[Translation]:
        """Scored by mean log-probability."""
        if how.method == "noised-beam":
            raise UserError(f"noised-beam is for m2scale's own models. With {self._model.location}, use top-k.")
        written = self._write(texts, pair, how, seeds)
        if how.hypotheses == 1:
            return written
        lines = [text for text, _ in written]
        return list(map(Translation, lines, self.score(texts, lines, *pair)))

    @torch.inference_mode()
    def score(self, sources: Sequence[str], targets: Sequence[str], source: str, target: str) -> list[float]:
        """For each pair of lines, the mean log-probability of the target's tokens and its end."""
        prompt, scores = self._model.prompt(Direction(source, target)), np.zeros(len(sources))
        rows = self._rows(list(map(normalize, sources)), prompt)
        wanted = self._tokenizer(text_target=list(map(normalize, targets))).input_ids if rows else []
        wanted = [row[: self._positions] for row in wanted]
        for batch in self._batches([max(pair, key=len) for pair in zip(rows, wanted, strict=True)], 4):
            labels = self._padded([wanted[row] for row in batch], _UNSCORED)
            logits = self._network(**self._inputs([rows[row] for row in batch]), labels=labels).logits
            labels = labels.masked_fill(labels == (prompt.token or _UNSCORED), _UNSCORED)
            losses = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none").view_as(labels)
            scores[batch] = (-losses.sum(1) / (labels != _UNSCORED).sum(1)).tolist()
        return scores.tolist()

    @torch.inference_mode()
    def _write(self, texts: list[str], pair: Direction, how: Generation, seeds: np.ndarray) -> list[Translation]:
        """A beam's results have no score."""
        prompt, end = self._model.prompt(pair), self._tokenizer.eos_token_id
        rows, keys = self._rows(texts, prompt), list(zip(texts, seeds * bool(how.sampling), strict=True))
        distinct = [row for (text, _), row in {key: row for row, key in enumerate(keys)}.items() if text]
        written = dict.fromkeys(keys, Translation("", 0.0))
        for places in self._batches([rows[row] for row in distinct], how.hypotheses):
            batch = [distinct[place] for place in places]
            limits = [min(3 * len(rows[row]) + 10, self._positions - 1) for row in batch]
            chooser = _Chooser(seeds[batch], how.sampling or (1, 1.0), np.array(limits), end)
            found = self._network.generate(
                **self._inputs([rows[row] for row in batch]),
                **self._opening(prompt),
                num_beams=how.hypotheses,
                do_sample=False,
                max_new_tokens=max(limits),
                forced_eos_token_id=end,
                logits_processor=[chooser] if how.hypotheses == 1 else [],
            )
            for row, tokens, limit, score in zip(batch, found.tolist(), limits, chooser.means(), strict=True):
                text = self._tokenizer.decode(
                    [t for t in tokens[:limit] if t != prompt.token], skip_special_tokens=True
                )
                written[keys[row]] = Translation(normalize(text), score)
        return [written[key] for key in keys]

    def _opening(self, prompt: Prompt) -> dict[str, int]:
        if prompt.token is None:
            return {}
        starts_with_it = type(self._tokenizer).__name__ == "MBartTokenizer"  # mBART-25; all others write it second
        return {"decoder_start_token_id" if starts_with_it else "forced_bos_token_id": prompt.token}

    def _rows(self, texts: list[str], prompt: Prompt) -> list[list[int]]:
        if prompt.codes:
            self._tokenizer.src_lang, self._tokenizer.tgt_lang = prompt.codes
        rows = self._tokenizer([prompt.prefix + text for text in texts]).input_ids if texts else []
        if long := [text for text, row in zip(texts, rows, strict=True) if len(row) > self._positions]:
            raise UserError(f"{self._model.location} takes {self._positions} tokens. Split the line '{long[0]:.40}…'.")
        return rows

    def _batches(self, rows: list[list[int]], hypotheses: int) -> list[list[int]]:
        return batches_by_length(list(map(len, rows)), _BATCH_TOKENS[self.device.type] // hypotheses)

    def _inputs(self, rows: list[list[int]]) -> dict[str, Tensor]:
        mask = self._padded([[1] * len(row) for row in rows], 0)
        return {"input_ids": self._padded(rows, self._tokenizer.pad_token_id), "attention_mask": mask}

    def _padded(self, rows: list[list[int]], filler: int) -> Tensor:
        return nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, filler).to(self.device)


class _Chooser:
    """Picks each token for generate(), whose own sampling has one seed for a whole batch and keeps no scores."""

    def __init__(self, seeds: np.ndarray, sampling: tuple[int, float], limits: np.ndarray, end: int) -> None:
        self._seeds, self._sampling, self._limits, self._end = seeds, sampling, limits, end
        self._totals, self._counts, self._live = np.zeros(len(seeds)), np.zeros(len(seeds)), np.ones(len(seeds), bool)

    def __call__(self, written: Tensor, logits: Tensor) -> Tensor:
        length = written.shape[1]
        tokens, log_probs = draw(logits.clamp(min=IMPOSSIBLE), self._seeds + np.uint64(length), *self._sampling)
        self._live &= length < self._limits
        self._totals += np.where(self._live, log_probs, 0)
        self._counts += self._live & (length > 1 or log_probs < 0)  # a forced first token is no choice
        chosen = torch.from_numpy(np.where(self._live, tokens, self._end)).long().to(logits.device)
        self._live &= tokens != self._end
        return logits.scatter_(1, chosen[:, None], -IMPOSSIBLE)

    def means(self) -> list[float]:
        return (self._totals / np.maximum(self._counts, 1)).tolist()


class _Int8Layer(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight = None  # T5 looks at it
        self._rows = Int8Linear(layer.weight, torch.zeros(layer.out_features) if layer.bias is None else layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self._rows(x.flatten(0, -2)).unflatten(0, x.shape[:-1])


def _quantize(module: Any) -> None:
    for name, child in module.named_children():
        if isinstance(child, nn.Linear) and child.in_features % LANES == 0:
            setattr(module, name, _Int8Layer(child))
        else:
            _quantize(child)
