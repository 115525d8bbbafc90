"""What the fully non-autoregressive decoders share."""

import numpy as np
import torch
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.data.vocabulary import END, MASK
from m2scale.kernels import kernels_for_logits
from m2scale.kernels.layout import Layout, to_device
from m2scale.model.decoder import TargetEmbeddings
from m2scale.model.embedding import add_positions
from m2scale.model.packed import Memory, Packed
from m2scale.packs.common.decoder import PackDecoder
from m2scale.packs.nonautoregressive import COPIES
from m2scale.search.beam import Search
from m2scale.search.stepper import IMPOSSIBLE, Hypothesis


class NonAutoregressiveDecoder(PackDecoder):
    """A position's input is a copy of a memory state, the number of that copy, and its token if known."""

    def __init__(self, model_config: schema.Model, adapter: int) -> None:
        super().__init__(model_config, adapter)
        for layer in self.stack.layers:
            layer.self_attention.causal = False  # type: ignore[union-attr]
        # Muon takes the matrices of what is called layers.
        self.layers = nn.ModuleDict({"copy": nn.Linear(model_config.width, model_config.width)})
        nn.init.eye_(self.layers.get_parameter("copy.weight"))
        self.copies = nn.Parameter(torch.randn(COPIES, model_config.width) / 2)

    def fill(self, tokens: np.ndarray, counts: np.ndarray, memory: Memory, embeddings: TargetEmbeddings) -> Packed:
        """Decodes all positions at once. Each state is copied `counts` times, and unknown `tokens` are MASK."""
        copied, device = memory.repeated(counts), memory.states.device
        positions, filler = copied.layout.positions(), (0, len(copied.states) - len(tokens))
        numbers = to_device(np.pad(Layout.of(counts).positions() % COPIES, filler), device)
        x = self.copies.index_select(0, numbers) * len(self.copies.T) ** -0.5
        x = add_positions(x, np.pad(positions, filler))
        if (tokens != MASK).any():
            x = x + embeddings.embed(tokens, positions) * to_device(np.pad(tokens != MASK, filler), device)[:, None]
        return self.stack.decode_seq(Packed(x + self.layers["copy"](copied.states), copied.layout), memory)


class Fertility(nn.Module):
    """How many of the translation's tokens each of the memory's states accounts for."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(width, width), nn.Linear(width, 1)
        nn.init.zeros_(self.output.weight)

    def forward(self, memory: Memory) -> Tensor:
        return self.output(self.hidden(memory.real_states()).relu())[:, 0].float().exp()


def count_loss(expected: Tensor, counts: np.ndarray) -> Tensor:
    """Half the Poisson deviance, which is 0 where the two agree."""
    actual = to_device(counts.astype(np.float32), expected.device)
    return expected - actual + torch.xlogy(actual, actual) - actual * expected.log()


def best_tokens(output: Packed, embeddings: TargetEmbeddings) -> tuple[np.ndarray, np.ndarray]:
    """Each position's best token other than the end, and its log-probability."""
    logits = embeddings.logits(output.states)
    logits[:, END] = IMPOSSIBLE
    return best_of_logits(logits[: output.layout.tokens])


def best_of_logits(logits: Tensor) -> tuple[np.ndarray, np.ndarray]:
    log_probs, tokens = kernels_for_logits(logits).top_log_probs(logits, 1)
    return tokens[:, 0].cpu().numpy(), log_probs[:, 0].cpu().numpy()


def hypotheses(tokens: np.ndarray, log_probs: np.ndarray, layout: Layout, search: Search) -> list[Hypothesis]:
    totals = np.add.reduceat(log_probs, layout.starts) / (layout.lengths + 1) ** search.length_penalty
    return list(map(Hypothesis, (row.tolist() for row in np.split(tokens, layout.starts[1:])), totals.tolist()))
