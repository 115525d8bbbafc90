"""The bootstrap of a mean BLEU over directions: its confidence interval, and a paired test between two models."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU

SIGNIFICANCE = 0.05
FEWEST_SENTENCES = 20  # a bootstrap of fewer finds any difference significant
_RESAMPLES = 1000


def resampled_bleu(lines: Sequence[str], references: Sequence[str], bleu: BLEU) -> np.ndarray:
    """The BLEU of each bootstrap resample of the rows.

    The draws depend only on the number of rows. Two models therefore get the same ones, and so do the directions of a
    multi-way test set, whose scores are correlated and must not count as independent evidence.
    """
    rows = (bleu.corpus_score([line], [[reference]]) for line, reference in zip(lines, references, strict=True))
    statistics = np.array([[row.sys_len, row.ref_len, *row.counts, *row.totals] for row in rows], float)
    size, order = len(statistics), bleu.max_ngram_order
    random, scores = np.random.default_rng(size), []
    for _ in range(_RESAMPLES):
        times_drawn = np.bincount(random.integers(size, size=size), minlength=size)
        length, reference_length, *ngrams = (times_drawn @ statistics).astype(int).tolist()
        score = BLEU.compute_bleu(ngrams[:order], ngrams[order:], length, reference_length, bleu.smooth_method)
        scores.append(score.score)
    return np.array(scores)


def mean_interval(resamples: Sequence[np.ndarray]) -> list[float]:
    """The 95% confidence interval of the mean over directions, given each direction's resamples."""
    return np.quantile(np.mean(resamples, axis=0), [SIGNIFICANCE / 2, 1 - SIGNIFICANCE / 2]).tolist()


def paired_test(differences: Sequence[float], resamples: Sequence[np.ndarray], sentences: int) -> dict[str, Any]:
    """A two-sided test of the mean of the directions' BLEU differences. `sentences` is the largest test set's size."""
    difference, means = fmean(differences), np.mean(resamples, axis=0)
    smaller_tail = int(min((means <= 0).sum(), (means >= 0).sum()))
    p_value = min(1.0, 2 * (smaller_tail + 1) / (len(means) + 1))
    low, high = mean_interval(resamples)
    if sentences < FEWEST_SENTENCES:
        outcome, words = "inconclusive", f"The test needs at least {FEWEST_SENTENCES} sentences to tell models apart"
    elif p_value >= SIGNIFICANCE:
        outcome, words = "inconclusive", "Neither model is shown to be better"
    else:
        outcome = "better" if low > 0 else "worse"
        words = f"This model is significantly {outcome} than the other"
    count = f"{len(differences)} direction{'s' if len(differences) > 1 else ''}"
    return {
        "bleu_difference": difference,
        "interval": [low, high],
        "p_value": p_value,
        "outcome": outcome,
        "verdict": f"{words}: the mean BLEU difference over {count} is {difference:+.2f} "
        f"(95% interval {low:+.2f} to {high:+.2f}, p = {p_value:.3f}).",
    }
