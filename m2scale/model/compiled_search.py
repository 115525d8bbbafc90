"""Runs a whole beam search, or all of a sampling, in the C++ kernels of cpu/search.h."""

import ctypes
from ctypes import c_double, c_int64, c_void_p
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from m2scale.errors import UserError
from m2scale.kernels import compiler
from m2scale.kernels.prepacked import LinearWeights, PackedLinear
from m2scale.model.compiled import Norm, Stack, can_run, stack_of
from m2scale.model.decoder import TargetEmbeddings
from m2scale.model.embedding import DecoderInputs
from m2scale.model.packed import Memory
from m2scale.search.beam import Search
from m2scale.search.stepper import Hypothesis, NBest, require_hypotheses

_SECONDS_PER_CALL = 0.25  # Python notices an interrupt only between calls


class _Decoder(ctypes.Structure):
    _fields_ = (
        ("stack", Stack),
        *((name, c_void_p) for name in ("tokens", "positions")),
        ("token_scale", c_double),
        *((name, Norm) for name in ("input_norm", "final_norm")),
        ("prefix", ctypes.POINTER(c_int64)),
        ("prefix_length", c_int64),
        ("logits", LinearWeights),
    )


class _Job(ctypes.Structure):
    _fields_ = (
        ("decoder", _Decoder),
        *((name, c_void_p) for name in ("memory", "starts", "lengths", "limits")),
        *((name, c_int64) for name in ("sentences", "beam", "no_repeat", "candidates")),
        *((name, c_double) for name in ("length_penalty", "top_p")),
        *((name, c_void_p) for name in ("seeds", "offsets", "written", "counts", "scores")),
    )


def can_search(layers: nn.ModuleList, embeddings: TargetEmbeddings) -> bool:
    """Whether a decoder has the ordinary layers, and has been loaded with prepacked weights."""
    return bool(embeddings.inputs) and isinstance(embeddings.logits, PackedLinear) and can_run(layers)


@dataclass(frozen=True)
class CompiledSearch:
    """A search with the parts of a causal decoder, for which `can_search` holds."""

    layers: nn.ModuleList
    norm: nn.Module
    adapter: nn.Module
    embeddings: TargetEmbeddings

    def beam_search(self, memory: Memory, limits: np.ndarray, search: Search) -> list[NBest]:
        no_repeat = min(search.no_repeat, int(limits.max()) + 1)  # a longer n-gram cannot occur
        job = _Job(beam=search.beam, no_repeat=no_repeat, candidates=search.beam + 1)
        job.length_penalty = search.length_penalty
        return self._run(job, memory, limits, None)

    def sample(self, memory: Memory, limits: np.ndarray, seeds: np.ndarray, k: int, top_p: float) -> list[Hypothesis]:
        job = _Job(beam=1, candidates=min(k, len(self.embeddings.projection)), top_p=top_p)
        return [drawn for (drawn,) in require_hypotheses(self._run(job, memory, limits, seeds))]

    def _decoder(self, inputs: DecoderInputs) -> _Decoder:
        """It points into `inputs`, which must outlive it."""
        logits, prefix = self.embeddings.logits, (*self.embeddings.before_start, inputs.start)
        assert isinstance(logits, PackedLinear)
        assert logits.packed.outputs <= len(inputs.tokens)
        if max(prefix) >= len(inputs.tokens):
            raise UserError(f"The model is damaged: its decoder starts from token {max(prefix)}, which it lacks.")
        return _Decoder(
            stack_of(self.layers, len(inputs.positions)),
            inputs.tokens.data_ptr(),
            inputs.positions.data_ptr(),
            inputs.scale,
            Norm.of(inputs.norm),
            Norm.of(self.norm),
            (c_int64 * len(prefix))(*prefix),
            len(prefix),
            logits.packed,
        )

    def _run(self, job: _Job, memory: Memory, limits: np.ndarray, seeds: np.ndarray | None) -> list[NBest]:
        assert self.embeddings.inputs
        inputs = self.embeddings.inputs(len(self.embeddings.before_start) + 1 + int(limits.max()))
        states = self.adapter(memory.states).contiguous()
        job.decoder, job.memory, job.sentences = self._decoder(inputs), states.data_ptr(), len(memory.layout)

        order = np.argsort(-memory.layout.lengths, kind="stable")  # so that no long sentence is left to end alone
        layout, room = memory.layout.select(order), np.repeat(limits[order], job.beam).astype(np.int64)
        given = {"starts": layout.starts, "lengths": layout.lengths, "limits": limits[order]}
        given |= {"offsets": room.cumsum() - room} | ({} if seeds is None else {"seeds": seeds[order]})
        arrays: dict[str, np.ndarray] = {name: each.astype(np.int64) for name, each in given.items()}
        arrays |= {"written": np.empty(room.sum(), np.int32), "counts": np.full(len(room), -1, np.int64)}
        arrays["scores"] = np.empty(len(room))
        for name, each in arrays.items():
            setattr(job, name, each.ctypes.data)
        _complete(job)

        found: list[NBest] = [[] for _ in order]
        owners, written = np.repeat(order, job.beam).tolist(), arrays["written"].data
        results = (arrays[name].tolist() for name in ("offsets", "counts", "scores"))
        for owner, offset, count, score in zip(owners, *results, strict=True):
            if count >= 0:
                found[owner].append(Hypothesis(written[offset : offset + count].tolist(), score))
        return found


def _complete(job: _Job) -> None:
    handle = np.zeros(1, np.int64)
    compiler.call_inference("begin_search", job, handle, torch.get_num_threads())
    try:
        while compiler.call_inference("advance_search", int(handle[0]), _SECONDS_PER_CALL):
            pass
    finally:
        compiler.call_inference("end_search", int(handle[0]))
