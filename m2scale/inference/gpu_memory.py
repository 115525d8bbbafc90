"""Sizes a search's batches by a GPU's free memory, and splits a batch that overflows it anyway."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.errors import UserError
from m2scale.search.batching import batches_by_length
from m2scale.search.beam import length_limits
from m2scale.search.device_beam import STEPS_BETWEEN_SYNCS

_MOST_TOKENS = 65536  # source tokens × beam; a larger batch is no faster
_USABLE_SHARE = 0.6  # of the free memory; the rest is for modules that load meanwhile, and for the allocator
_LOGIT_BYTES = 8  # beside the logit itself: its log-probability in fp32, and top-k's workspace


def free_bytes(gpu: torch.device) -> int:
    """What the card has left, with what PyTorch has reserved and is not using."""
    return torch.cuda.mem_get_info(gpu)[0] + torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)


def batches_that_fit(
    lengths: Sequence[int], beam: int, model: schema.Model, vocabulary: int, value_bytes: int, free: int
) -> list[list[int]]:
    """The rows' numbers, in batches of similar length. Most of a search's memory is its key-value cache."""
    source = np.array(lengths, np.int64)
    cached = length_limits(Sentences(np.empty(0), source)) + STEPS_BETWEEN_SYNCS + 1
    kept, passing = 2 * model.width * model.decoder_layers, 10 * model.width + 2 * model.feed_forward
    hypothesis = (cached * kept + passing) * value_bytes + vocabulary * (value_bytes + _LOGIT_BYTES)
    sentence = beam * hypothesis + np.maximum(source + 1, model.bridge.fixed_length) * (kept + passing) * value_bytes
    budget = max(1, int(_USABLE_SHARE * free))
    return batches_by_length(np.maximum(sentence, (source + 1) * beam * (budget // _MOST_TOKENS)).tolist(), budget)


def run_batches(run: Callable[[list[int]], None], batches: list[list[int]]) -> None:
    """Runs each batch, in halves if the GPU's memory runs out, as when another program has taken some."""
    pending = batches[::-1]
    while pending:
        try:
            run(batch := pending.pop())
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise UserError(
                    "The GPU has too little free memory for one sentence. "
                    "Use a smaller --beam, a 16-bit --precision, or --device cpu."
                ) from None
            pending += batch[len(batch) // 2 :], batch[: len(batch) // 2]
