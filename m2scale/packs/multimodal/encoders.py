"""Context encoders that add a sentence's picture to its memory. A sentence with no picture gets features of zero."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from m2scale.config import schema
from m2scale.config.pack import PICTURE
from m2scale.kernels.layout import Layout, to_device
from m2scale.kernels.linear import Linear
from m2scale.model.context import Context
from m2scale.model.layers import EncoderLayer
from m2scale.model.packed import Memory, Packed
from m2scale.packs.common.decoder import uniform_per_token
from m2scale.packs.common.gated import ContextMemory
from m2scale.packs.multimodal import LATENT_WIDTH, PICTURE_ROWS
from m2scale.packs.multimodal.training import COMPARED_ROWS

_MARGIN = 0.1


@dataclass(frozen=True, eq=False)
class MemoryWithLoss(Packed):
    """A memory with its context encoder's auxiliary loss."""

    losses: Tensor  # [sentences]

    @classmethod
    def join(cls, parts: Sequence[Packed]) -> Packed:
        return Packed.join(parts)


def _features(context: Context, width: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """[sentences, PICTURE_ROWS, width], and which sentences have a picture."""
    column = context.column(PICTURE)
    features = np.zeros((len(column), PICTURE_ROWS, width), np.float16)
    features[column.lengths > 0] = column.values.reshape(-1, PICTURE_ROWS, width)
    return to_device(features, like.device).to(like.dtype), to_device(column.lengths > 0, like.device)


def _zero_linear(width: int) -> Linear:
    """A linear layer whose output starts as zero, so that the frozen decoders first see an unchanged memory."""
    linear = Linear(width, width)
    nn.init.zeros_(linear.weight)
    return linear


class _Patches(nn.Module):
    """Projects a picture's patches to the model's width, and adds a learned position embedding."""

    def __init__(self, model_config: schema.Model) -> None:
        super().__init__()
        self.width = model_config.pack_settings.features
        self.project = Linear(self.width, model_config.width)
        self.places = nn.Parameter(torch.randn(PICTURE_ROWS, model_config.width) / 10)
        self.norm = nn.LayerNorm(model_config.width)

    def forward(self, context: Context) -> Packed:
        features, _ = _features(context, self.width, self.places)
        rows = self.norm(self.project(features.flatten(0, 1)) + self.places.repeat(len(features), 1))
        return Packed.join([Packed(rows, Layout.of(np.full(len(features), PICTURE_ROWS)))])


class PictureTokens(nn.Module):
    """One more encoder layer runs over the sentence's tokens and the patches, and updates the memory."""

    def __init__(self, model_config: schema.Model) -> None:
        super().__init__()
        self.patches = _Patches(model_config)
        self.layers = nn.ModuleList([EncoderLayer(model_config), _zero_linear(model_config.width)])

    def forward(self, memory: Memory, context: Context) -> Memory:
        (mix, change), both = self.layers, Packed.concatenate([memory, self.patches(context)])
        tokens = Layout(both.layout.starts, memory.layout.lengths)
        mixed = Packed(mix(both.states, both.layout), both.layout).take(tokens.rows(), tokens.lengths)
        return Packed(memory.states + change(mixed.states), memory.layout)


class DoubleAttention(nn.Module):
    """The pack's decoders attend to the patches (Calixto et al. 2017)."""

    def __init__(self, model_config: schema.Model) -> None:
        super().__init__()
        self.patches = _Patches(model_config)

    def forward(self, memory: Memory, context: Context) -> Memory:
        return ContextMemory(memory.states, memory.layout, self.patches(context))


class Imagination(nn.Module):
    """The memory learns to predict its picture, and needs none afterwards (Elliott and Kádár 2017)."""

    def __init__(self, model_config: schema.Model) -> None:
        super().__init__()
        self.layers = nn.ModuleList([EncoderLayer(model_config), _zero_linear(model_config.width)])
        self.imagine = nn.Linear(model_config.width, model_config.pack_settings.features)

    def forward(self, memory: Memory, context: Context) -> Memory:
        mix, change = self.layers
        changed = Packed(memory.states + change(mix(memory.states, memory.layout)), memory.layout)
        if context.reference is None:
            return changed
        features, present = _features(context, self.imagine.out_features, memory.states)
        imagined = self.imagine(changed.means().to(features.dtype))
        cosines = F.normalize(imagined.float()) @ F.normalize(features[:, 0].float()).T
        blocks = torch.arange(len(cosines), device=cosines.device) // COMPARED_ROWS
        negatives = ((blocks[:, None] == blocks) & present[:, None] & present).fill_diagonal_(False)
        losses = ((_MARGIN - cosines.diagonal()[:, None] + cosines).relu() * negatives).sum(1)
        return MemoryWithLoss(changed.states, changed.layout, losses)


class Latent(nn.Module):
    """A Gaussian variable changes the memory, and predicts the picture (Calixto et al. 2019).

    Its prior reads the source and any picture, and its posterior the reference too. Translation takes the prior's mean.
    """

    def __init__(self, model_config: schema.Model) -> None:
        super().__init__()
        width = model_config.width
        self.patches = _Patches(model_config)
        self.imagine = nn.Linear(LATENT_WIDTH, model_config.pack_settings.features)
        self.prior, self.posterior = (nn.Linear(count * width, 2 * LATENT_WIDTH) for count in (2, 3))
        nn.init.zeros_(self.posterior.weight)
        self.layers = nn.ModuleList([Linear(width + LATENT_WIDTH, width), _zero_linear(width)])

    def forward(self, memory: Memory, context: Context) -> Memory:
        dtype, known = memory.states.dtype, [memory.means(), self.patches(context).means()]
        mean, scale_logit = self.prior(torch.cat(known, 1).to(dtype)).float().chunk(2, 1)
        if context.reference is None or context.seeds is None:
            return self._changed(memory, mean)
        known += [each.means() for each in context.memories(context.target, [context.reference])]
        # The posterior is expressed in units of the prior, so their divergence has a standard normal's form.
        shift, log_ratio = self.posterior(torch.cat(known, 1).to(dtype)).float().chunk(2, 1)
        uniform = uniform_per_token(context.seeds, Layout.of(np.full(len(mean), LATENT_WIDTH))).clip(1e-9, 1 - 1e-9)
        noise = torch.special.ndtri(to_device(uniform, mean.device)).float().view_as(mean)
        drawn = mean + scale_logit.sigmoid() * (shift + log_ratio.exp() * noise)
        divergences = (shift.square() + (2 * log_ratio).exp() - 1).sum(1) / 2 - log_ratio.sum(1)
        features, present = _features(context, self.imagine.out_features, memory.states)
        errors = 1 - F.cosine_similarity(self.imagine(drawn.to(dtype)).float(), features[:, 0].float())
        return MemoryWithLoss(self._changed(memory, drawn).states, memory.layout, divergences + errors * present)

    def _changed(self, memory: Memory, latent: Tensor) -> Memory:
        layout = memory.layout
        per_token = Packed(latent.to(memory.states.dtype), layout).take(layout.row_ids(), layout.lengths)
        mix, change = self.layers
        return Packed(memory.states + change(mix(torch.cat([memory.states, per_token.states], 1)).relu()), layout)
