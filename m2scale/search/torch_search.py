"""Beam search over PyTorch logits, with its bookkeeping on the host for a CPU and on the device for a GPU."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from m2scale.data.vocabulary import END
from m2scale.kernels import kernels_for_logits
from m2scale.search.beam import Search, beam_search
from m2scale.search.device_beam import STEPS_BETWEEN_SYNCS, device_beam_search
from m2scale.search.stepper import Hypothesis, Stepper, capacity_for


class TorchRanking:
    def top_k(self, logits: Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
        log_probs, tokens = kernels_for_logits(logits).top_log_probs(logits, k)
        return log_probs.cpu().numpy(), tokens.cpu().numpy()

    def end_log_probs(self, logits: Tensor) -> np.ndarray:
        return logits.log_softmax(1, dtype=torch.float32)[:, END].cpu().numpy()


def search_with(
    stepper_for: Callable[[int], Stepper], limits: np.ndarray, search: Search, device: torch.device
) -> list[list[Hypothesis]]:
    """Run beam search. `stepper_for` builds a Stepper whose cache holds a given number of tokens."""
    if device.type == "cpu" or search.no_repeat:
        return beam_search(stepper_for(capacity_for(limits, search.beam)).step, TorchRanking(), limits, search)
    stepper = stepper_for(capacity_for(limits + STEPS_BETWEEN_SYNCS, search.beam))
    return device_beam_search(stepper, limits, search, device)
