"""CTC (Graves et al. 2006): the paths of tokens and blanks that give a sentence once repeats and blanks are removed."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import PAD
from m2scale.kernels.layout import Layout, to_device
from m2scale.search.stepper import IMPOSSIBLE

BLANK = PAD


def is_emitted(path: np.ndarray) -> np.ndarray:
    """Which frames of a path give a token: those that are neither blank nor a repeat."""
    return (path != BLANK) & (np.diff(path, prepend=BLANK) != 0)


class Lattice:
    """The scores of each sentence's frames for the blank and for its target's tokens, but not the whole vocabulary."""

    def __init__(self, log_probs: Tensor, frames: Layout, target: Sentences) -> None:
        self._frames, self._lengths = frames, target.lengths
        self._classes = np.pad(target.grid(BLANK), ((0, 0), (1, 0)), constant_values=BLANK)
        self._first = (self._classes[:, :, None] == self._classes[:, None]).argmax(2)  # a class's first column
        rows, classes = frames.padding(log_probs.device).rows, to_device(self._classes, log_probs.device)
        self._scores = log_probs[rows[:, :, None], classes[:, None]].float().cpu()  # [sentences, frames, classes]
        repeats = ((self._classes[:, 1:] == self._classes[:, :-1]) & (self._classes[:, 1:] != BLANK)).sum(1)
        self.fits, self._device = target.lengths + repeats <= frames.lengths, log_probs.device

    def losses(self) -> Tensor:
        """Each sentence's negative log-likelihood. It means nothing for one that does not fit its frames.

        PyTorch wants whole distributions. Every path takes one class a frame, so their norms can be taken out.
        It runs on the CPU, since CUDA's gradient is not deterministic.
        """
        doubled = torch.from_numpy(self._first != np.arange(self._first.shape[1]))
        scores = self._scores.masked_fill(doubled[:, None], IMPOSSIBLE)
        norms, frames = scores.logsumexp(2), torch.from_numpy(self._frames.lengths)
        labels = torch.from_numpy(self._first[:, 1:].copy())
        log_probs = (scores - norms[..., None]).transpose(0, 1)
        lengths = torch.from_numpy(self._lengths)
        losses = F.ctc_loss(log_probs, labels, frames, lengths, reduction="none", zero_infinity=True)
        return (losses - (norms * self._frames.padding(norms.device).real).sum(1)).to(self._device)

    def best_path(self) -> np.ndarray:
        """Each frame's token on the likeliest path. States are blank, first token, blank, second token, and so on."""
        sentences, states = np.arange(len(self._lengths)), np.arange(2 * self._classes.shape[1] - 1)
        columns = np.where(states % 2, (states + 1) // 2, 0)
        scores, tokens = self._scores.numpy()[:, :, columns], self._classes[:, columns]
        no_skip = np.where(tokens[:, 2:] == tokens[:, :-2], -np.inf, 0)
        best, moves = np.where(states == 0, 0, np.full(tokens.shape, -np.inf)), []
        options = np.full((3, *tokens.shape), -np.inf)
        for frame in range(scores.shape[1]):
            options[0], options[1, :, 1:], options[2, :, 2:] = best, best[:, :-1], best[:, :-2] + no_skip
            running = (frame < self._frames.lengths)[:, None]
            moves.append(options.argmax(0) * running)
            best = np.where(running, options.max(0) + scores[:, frame], best)
        last = 2 * self._lengths
        state = last - (best[sentences, np.maximum(last - 1, 0)] > best[sentences, last])
        path = np.empty((len(sentences), len(moves)), np.int64)
        for frame in reversed(range(len(moves))):
            path[:, frame] = tokens[sentences, state]
            state = state - moves[frame][sentences, state]
        return path[np.arange(len(moves)) < self._frames.lengths[:, None]]
