"""Adversarial training (Cheng et al. 2019): some source tokens become the similar ones that raise the loss most."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from m2scale.config import schema
from m2scale.data.sentences import Sentences
from m2scale.data.vocabulary import SPECIAL_TOKENS
from m2scale.languages.direction import Direction
from m2scale.tasks.task import Batch, Needs, Term

if TYPE_CHECKING:
    from m2scale.tasks.live import LiveTranslator

_NEIGHBOURS = 10  # a replacement is among this many nearest embeddings, so that it stays plausible


@dataclass(frozen=True)
class Adversarial(Term):
    """It changes every other row, so that the model learns from both clean and adversarial sources."""

    name = "adversarial"

    share: float  # of such a row's tokens

    def needs(self, direction: Direction, model_config: schema.Model) -> Needs:
        return Needs(searches=1)  # about what one more backward pass costs

    def prepare(self, batch: Batch, live: "LiveTranslator") -> Batch:
        import torch.nn.functional as F

        from m2scale.kernels.layout import Layout, to_device

        source, layout = batch.source, Layout.of(batch.source.lengths)
        table, gradient = live.source_gradient(Direction(batch.task.source, batch.task.target), source, batch.target)
        tokens, directions = to_device(source.tokens, table.device), F.normalize(table[SPECIAL_TOKENS:], dim=1)
        nearest = (table[tokens] @ directions.T).topk(_NEIGHBOURS + 1).indices[:, 1:] + SPECIAL_TOKENS
        gains, best = ((table[nearest] - table[tokens, None]) * gradient[:, None]).sum(2).max(1)
        owners, replacements = source.row_ids(), nearest.gather(1, best[:, None])[:, 0].cpu().numpy()
        order = np.lexsort((-gains.cpu().numpy(), owners))  # each sentence's tokens, the most harmful first
        chosen = order[(layout.positions() < np.round(self.share * source.lengths)[owners]) & (owners % 2 == 0)]
        changed = source.tokens.copy()
        changed[chosen] = replacements[chosen]
        return replace(batch, source=Sentences(changed, source.lengths))
