"""The transform and the loss term that train a multimodal pack."""

from dataclasses import replace
from typing import Any

import numpy as np

from m2scale.config.pack import PICTURE
from m2scale.tasks.task import Batch, ForwardPass, Term, Transform, Vocabularies

_DROPPED_SHARE = 0.2
COMPARED_ROWS = 16  # a predicted picture is contrasted with the others in a block of this many rows


class DropPictures(Transform):
    """Some rows lose their picture, so that text alone is still translated."""

    def __call__(self, batch: Batch, random: np.random.Generator, vocabulary: Vocabularies) -> Batch:
        if PICTURE not in batch.extras:
            return batch
        kept = batch.extras[PICTURE].emptied(random.random(len(batch.source)) < _DROPPED_SHARE)
        return replace(batch, extras=batch.extras | {PICTURE: kept})


class PictureLoss(Term):
    """The auxiliary loss that the context encoder computed along with the memory."""

    name = "picture"
    block_rows = COMPARED_ROWS

    def loss(self, batch: Batch, forward: ForwardPass) -> Any:
        return forward.memory.losses.sum()
