"""Top-k and nucleus sampling. A sentence's draws come from its own seed, so its batch does not matter."""

import numpy as np
import torch

from m2scale.data.order import hash64
from m2scale.data.vocabulary import END, START
from m2scale.kernels import kernels_for_logits
from m2scale.search.stepper import Hypothesis, Stepper


def draw(logits: torch.Tensor, seeds: np.ndarray, k: int, top_p: float) -> tuple[np.ndarray, np.ndarray]:
    """A token for each row, and its log-probability: from the k likeliest, cut to the nucleus of mass `top_p`."""
    top = kernels_for_logits(logits).top_log_probs(logits, min(k, logits.shape[1]))
    log_probs, tokens = (part.to("cpu", torch.float64 if part.is_floating_point() else None).numpy() for part in top)
    probs = np.exp(log_probs)
    cumulative = np.where(probs.cumsum(1) - probs < top_p, probs, 0).cumsum(1)
    picks = np.arange(len(seeds)), (cumulative < (hash64(seeds) / 2.0**64 * cumulative[:, -1])[:, None]).sum(1)
    return tokens[picks], log_probs[picks]


def sample(stepper: Stepper, limits: np.ndarray, seeds: np.ndarray, k: int, top_p: float) -> list[Hypothesis]:
    """Sample one hypothesis for each sentence. Its score is its mean log-probability."""
    generated, totals = [list[int]() for _ in limits], np.zeros(len(limits))
    live = parents = np.arange(len(limits))
    newest, length = np.full(len(live), START), 0
    while len(live):
        logits = stepper.step(live, parents, newest)
        tokens, log_probs = draw(logits, seeds[live] + np.uint64(length), k, top_p)
        totals[live] += log_probs
        parents = np.flatnonzero((tokens != END) & (length < limits[live]))
        live, newest, length = live[parents], tokens[parents], length + 1
        for sentence, token in zip(live.tolist(), newest.tolist(), strict=True):
            generated[sentence].append(token)
    sums = zip(generated, totals.tolist(), strict=True)
    return [Hypothesis(tokens, total / (len(tokens) + 1)) for tokens, total in sums]
