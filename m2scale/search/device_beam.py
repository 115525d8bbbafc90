"""The search of beam.py, with its bookkeeping on the device, so that the host seldom waits for a GPU."""

import numpy as np
import torch
from torch import Tensor

from m2scale.data.vocabulary import END, START
from m2scale.kernels import kernels_for_logits
from m2scale.kernels.layout import to_device
from m2scale.search.beam import Search
from m2scale.search.stepper import Hypothesis, Stepper

STEPS_BETWEEN_LOOKS = 4  # until the next look, a finished sentence is computed on, and ignored


def device_beam_search(
    stepper: Stepper, limits: np.ndarray, search: Search, device: torch.device
) -> list[list[Hypothesis]]:
    beam, live = search.beam, np.arange(len(limits))
    finished: list[list[Hypothesis]] = [[] for _ in limits]
    parents, prefixes = torch.arange(len(live), device=device), torch.full((len(live), 1), START, device=device)
    scores, endings = torch.zeros(len(live), device=device), []
    while len(live):
        length, width = prefixes.shape[1], len(prefixes) // len(live)
        logits = stepper.step(live, parents, prefixes[:, -1])
        log_probs, tokens = _options(logits, beam + 1, length, np.repeat(limits[live] < length, width))
        totals, order = (scores[:, None] + log_probs).view(len(live), -1).sort(dim=1, descending=True, stable=True)
        totals, order = totals[:, : 2 * beam], order[:, : 2 * beam]
        tokens = tokens.view(len(live), -1).gather(1, order)
        origins = order // (beam + 1) + torch.arange(0, len(prefixes), width, device=device)[:, None]
        ended = tokens == END
        ending_scores = torch.where(ended, totals, -torch.inf)[:, :beam, None]
        endings.append(torch.cat([ending_scores, prefixes[origins[:, :beam], 1:].float()], 2))
        chosen = ended.byte().argsort(dim=1, stable=True)[:, :beam]
        parents, scores, tokens = (each.gather(1, chosen) for each in (origins, totals, tokens))
        if len(endings) == STEPS_BETWEEN_LOOKS or (limits[live] < length).all():
            _collect(endings, live, limits, search, finished)
            going_on = np.flatnonzero((limits[live] >= length) & [len(finished[row]) < beam for row in live])
            live, endings, rows = live[going_on], [], to_device(going_on, device)
            parents, scores, tokens = parents[rows], scores[rows], tokens[rows]
        parents, scores = parents.flatten(), scores.flatten()
        prefixes = torch.column_stack([prefixes[parents], tokens.flatten()])
    return [sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)[:beam] for hypotheses in finished]


def _options(logits: Tensor, count: int, length: int, at_limit: np.ndarray) -> tuple[Tensor, Tensor]:
    """A hypothesis cannot end at once, and at its limit it can do nothing else."""
    log_probs, tokens = kernels_for_logits(logits).top_log_probs(logits, count)
    if length == 1:
        log_probs = log_probs.masked_fill(tokens == END, -torch.inf)
    if at_limit.any():
        rows = to_device(np.flatnonzero(at_limit), logits.device)
        tokens.index_fill_(0, rows, END)
        log_probs.index_fill_(0, rows, -torch.inf)
        log_probs[:, 0].index_copy_(0, rows, logits[rows].log_softmax(1, dtype=torch.float32)[:, END])
    return log_probs, tokens


def _collect(
    endings: list[Tensor], live: np.ndarray, limits: np.ndarray, search: Search, finished: list[list[Hypothesis]]
) -> None:
    """Each of `endings` is one step's [sentences, beam, a score and then tokens]. They come over in one piece."""
    lengths = [each.shape[2] for each in endings]
    for length, step in zip(lengths, torch.cat(endings, 2).cpu().split(lengths, 2), strict=True):
        found, is_open = step.numpy(), (limits[live] + 1 >= length) & [len(finished[n]) < search.beam for n in live]
        for row, rank in zip(*np.nonzero(np.isfinite(found[:, :, 0]) & is_open[:, None]), strict=True):
            score = float(found[row, rank, 0]) / length**search.length_penalty
            finished[live[row]].append(Hypothesis(found[row, rank, 1:].astype(np.int64).tolist(), score))
