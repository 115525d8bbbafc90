"""A language classifier on hidden states. It is used only in training, and no model folder holds it."""

import torch.nn.functional as F
from torch import Tensor, nn


class Classifier(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(width, width), nn.Linear(width, classes)

    def forward(self, x: Tensor, frozen: bool = False) -> Tensor:
        """Log-probabilities of the classes. With `frozen`, only `x` gets a gradient."""
        first, first_bias, second, second_bias = (each.detach() if frozen else each for each in self.parameters())
        hidden = F.linear(x.to(first.dtype), first, first_bias).relu()
        return F.linear(hidden, second, second_bias).float().log_softmax(1)
