"""Runs an export with ONNX Runtime, for the same pipeline and the same search that m2scale uses."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import END, PAD, START, Vocabulary
from m2scale.errors import DamagedFileError, UserError, brief, suggestion
from m2scale.search.batching import batches_by_length
from m2scale.search.beam import Search, beam_search, length_limits
from m2scale.search.stepper import IMPOSSIBLE, Hypothesis, require_hypotheses
from m2scale.text.pipeline import Rows

FORMAT = 1
INDEX, LANGUAGE_INDEX = "export.json", "language.json"
_BATCH_TOKENS = 2048  # source tokens × beam


class ExportedModel:
    """An export, loaded lazily. Its languages are the folders under languages/."""

    def __init__(self, folder: Path, threads: int = 0) -> None:
        self._folder, self._index, self._options = folder, _read_index(folder / INDEX), onnxruntime.SessionOptions()
        self.max_tokens, self.stand_ins = self._index["max_tokens"], self._index["stand_ins"]
        self.languages = sorted(file.parent.name for file in folder.glob(f"languages/*/{LANGUAGE_INDEX}"))
        self._options.intra_op_num_threads = threads
        self._options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # sessions take turns
        self._session = cache(self._open)
        self._vocabulary = cache(self._read_vocabulary)
        self._language_index = cache(lambda language: _read_index(self._file(language, LANGUAGE_INDEX)))

    def require_language(self, language: str) -> None:
        if language not in self.languages:
            raise UserError(f"The model has no language '{language}'. {suggestion(language, self.languages)}")
        if self._language_index(language)["base"] != self._index["base"]:
            raise UserError(f"languages/{language} is from an export with another bridge or domain, and does not fit.")

    def default_pivot(self, source: str, target: str) -> str | None:
        """The recorded pivot, or None. Either language's folder may hold it, as one may have been added later."""
        for code in (source, target):
            pivot = self._language_index(code).get("pivots", {}).get(f"{source}:{target}")
            if pivot in self.languages:
                self.require_language(pivot)
                return pivot
        return None

    def vocabulary(self, language: str) -> Vocabulary:
        return self._vocabulary(language)

    def search(self, rows: Rows, source: str, targets: Sequence[str], search: Search) -> list[list[list[Hypothesis]]]:
        found: list[dict[int, list[Hypothesis]]] = [{} for _ in targets]
        rows = self._tagged(rows, source)
        for batch in batches_by_length(list(map(len, rows)), _BATCH_TOKENS // search.beam):
            batch_rows = [rows[row] for row in batch]
            memory, limits = self._encode(batch_rows, source), length_limits(Sentences.of(batch_rows))
            for by_row, target in zip(found, targets, strict=True):
                hypotheses = beam_search(_Stepper(self, target, *memory).step, self, limits, search)
                by_row.update(zip(batch, require_hypotheses(hypotheses), strict=True))
        return [[by_row[row] for row in range(len(rows))] for by_row in found]

    def log_probs(self, sources: Rows, targets: Rows, source: str, target: str) -> list[np.ndarray]:
        sources, found = self._tagged(sources, source), {}
        lengths = [max(map(len, pair)) for pair in zip(sources, targets, strict=True)]
        for batch in batches_by_length(lengths, _BATCH_TOKENS):
            stepper = _Stepper(self, target, *self._encode([sources[row] for row in batch], source))
            logits = stepper.run(np.arange(len(batch)), _padded([[START, *targets[row]] for row in batch]), False)
            for row, scores in zip(batch, logits, strict=True):
                found[row] = _log_softmax(scores[: len(targets[row])])[np.arange(len(targets[row])), targets[row]]
        return [found[row] for row in range(len(sources))]

    def top_k(self, logits: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        log_probs, tokens = self.run("", "ranking", logits=logits, count=np.array([k]))
        return log_probs, tokens

    def end_log_probs(self, logits: np.ndarray) -> np.ndarray:
        return _log_softmax(logits)[:, END]

    def run(self, language: str, graph: str, **inputs: np.ndarray) -> list[np.ndarray]:
        return self._session(language, graph).run(None, inputs)

    def embed(self, language: str, tokens: np.ndarray, first: int = 0) -> np.ndarray:
        positions = np.arange(first, first + tokens.shape[1], dtype=np.float32)[:, None]
        return self.run(language, "embedding", tokens=tokens, positions=positions)[0]

    def _encode(self, rows: Rows, language: str) -> tuple[np.ndarray, np.ndarray]:
        """The memory and its mask."""
        tokens = _padded([[*row, END] for row in rows])
        mask = np.where(tokens == PAD, IMPOSSIBLE, 0).astype(np.float32)[:, None, None]
        (states,) = self.run(language, "encoder", states=self.embed(language, tokens), mask=mask)
        if self._index["bridge"]:
            (states,) = self.run("", "bridge", states=states, mask=mask)
        if self._file(language, "adapter.onnx").exists():
            (states,) = self.run(language, "adapter", states=states)
        return states, np.zeros((len(rows), 1, 1, states.shape[1]), np.float32) if self._index["fixed"] else mask

    def _tagged(self, rows: Rows, language: str) -> Rows:
        tag = self._language_index(language)["tag"]
        return [[*tag, *row] for row in rows]

    def _file(self, language: str, name: str) -> Path:
        return self._folder / "languages" / language / name if language else self._folder / name

    def _read_vocabulary(self, language: str) -> Vocabulary:
        try:
            return Vocabulary((file := self._file(language, "vocabulary.model")).read_bytes())
        except (OSError, ValueError):
            raise DamagedFileError(f"{file} is missing or damaged.") from None

    def _open(self, language: str, graph: str) -> Any:
        file = self._file(language, f"{graph}.onnx")
        try:
            return onnxruntime.InferenceSession(file, self._options, ["CPUExecutionProvider"])
        except Exception as error:  # its own types share no other base
            raise DamagedFileError(f"{file} is missing or damaged: {brief(error)}") from None


class _Stepper:
    def __init__(self, model: ExportedModel, language: str, memory: np.ndarray, mask: np.ndarray) -> None:
        self._model, self._language, self._sentences = model, language, np.arange(len(memory))
        key_values = model.run(language, "reader", states=memory)
        self._memory = {"mask": mask} | {f"memory{n}": part for n, part in enumerate(key_values)}
        self._past = [part[:, :, :0] for part in key_values]

    def step(self, sentences: np.ndarray, parents: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        if len(sentences) < len(self._sentences):
            left = np.searchsorted(self._sentences, sentences)
            self._memory, self._sentences = {name: part[left] for name, part in self._memory.items()}, sentences
        return self.run(parents, tokens[:, None], searching=True)[:, 0]

    def run(self, parents: np.ndarray, tokens: np.ndarray, searching: bool) -> np.ndarray:
        seen, new = self._past[0].shape[2], tokens.shape[1]
        logits, *self._past = self._model.run(
            self._language,
            "decoder",
            states=self._model.embed(self._language, tokens, seen),
            parents=parents,
            future=np.triu(np.full((new, seen + new), IMPOSSIBLE, np.float32), seen + 1),
            searching=np.array(searching, np.float32),
            **self._memory,
            **{f"past{n}": part for n, part in enumerate(self._past)},
        )
        return logits


def _read_index(file: Path) -> dict[str, Any]:
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError):
        raise DamagedFileError(f"{file} is missing or damaged.") from None


def _padded(rows: Rows) -> np.ndarray:
    longest = max(map(len, rows))
    return np.array([[*row, *[PAD] * (longest - len(row))] for row in rows], np.int64)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
