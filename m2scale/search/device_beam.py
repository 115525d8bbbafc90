"""The search of beam.py, with its bookkeeping on the device, so that the host seldom waits for a GPU."""

import numpy as np
import torch
from torch import Tensor

from m2scale.data.vocabulary import END, START
from m2scale.kernels import kernels_for_logits
from m2scale.kernels.layout import to_device
from m2scale.search.beam import FinishedHypotheses, Search
from m2scale.search.stepper import Hypothesis, Stepper

STEPS_BETWEEN_SYNCS = 4  # until the next sync, a finished sentence is still computed, and ignored


def device_beam_search(
    stepper: Stepper, limits: np.ndarray, search: Search, device: torch.device
) -> list[list[Hypothesis]]:
    beam, live, finished = search.beam, np.arange(len(limits)), FinishedHypotheses(limits, search)
    parents, prefixes = torch.arange(len(live), device=device), torch.full((len(live), 1), START, device=device)
    scores, endings = torch.zeros(len(live), device=device), []
    while len(live):
        length, width = prefixes.shape[1], len(prefixes) // len(live)
        logits = stepper.step(live, parents, prefixes[:, -1])
        log_probs, tokens = _candidates(logits, beam + 1, length, np.repeat(limits[live] < length, width))
        totals, order = (scores[:, None] + log_probs).view(len(live), -1).sort(dim=1, descending=True, stable=True)
        totals, order = totals[:, : 2 * beam], order[:, : 2 * beam]
        tokens = tokens.view(len(live), -1).gather(1, order)
        beam_rows = order // (beam + 1) + torch.arange(0, len(prefixes), width, device=device)[:, None]
        ended = tokens == END
        chosen = ended.byte().argsort(dim=1, stable=True)[:, :beam]
        parents, scores, tokens = (each.gather(1, chosen) for each in (beam_rows, totals, tokens))
        log_probs = torch.stack([torch.where(ended, totals, -torch.inf)[:, :beam], scores], 2)
        endings.append(torch.cat([log_probs, prefixes[beam_rows[:, :beam], 1:].float()], 2))
        if len(endings) == STEPS_BETWEEN_SYNCS or (limits[live] < length).all():
            active = np.flatnonzero(_collect(endings, live, finished))
            live, endings, rows = live[active], [], to_device(active, device)
            parents, scores, tokens = parents[rows], scores[rows], tokens[rows]
        parents, scores = parents.flatten(), scores.flatten()
        prefixes = torch.column_stack([prefixes[parents], tokens.flatten()])
    return finished.n_best()


def _candidates(logits: Tensor, count: int, length: int, at_limit: np.ndarray) -> tuple[Tensor, Tensor]:
    """Each hypothesis's best next tokens. The end token is banned at the first step, and forced at the limit."""
    log_probs, tokens = kernels_for_logits(logits).top_log_probs(logits, count)
    if length == 1:
        log_probs = log_probs.masked_fill(tokens == END, -torch.inf)
    if at_limit.any():
        rows = to_device(np.flatnonzero(at_limit), logits.device)
        tokens.index_fill_(0, rows, END)
        log_probs.index_fill_(0, rows, -torch.inf)
        log_probs[:, 0].index_copy_(0, rows, logits[rows].log_softmax(1, dtype=torch.float32)[:, END])
    return log_probs, tokens


def _collect(endings: list[Tensor], live: np.ndarray, finished: FinishedHypotheses) -> np.ndarray:
    """Copy several steps to the host in one piece, note what finished, and return which sentences go on.

    A step is [sentences, beam, columns]: a finished hypothesis's log-probability, a live one's, the former's tokens.
    """
    columns, active = [each.shape[2] for each in endings], np.ones(len(live), bool)
    for step in torch.cat(endings, 2).cpu().split(columns, 2):
        found = step.numpy()
        for row, rank in zip(*np.nonzero(np.isfinite(found[:, :, 0]) & active[:, None]), strict=True):
            finished.add(live[row], found[row, rank, 2:].astype(np.int64).tolist(), float(found[row, rank, 0]))
        active &= finished.should_continue(live, found.shape[2] - 1, found[:, 0, 1])
    return active
