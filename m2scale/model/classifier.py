"""Tells languages apart by their states. It only serves training, and no model folder holds it."""

import torch.nn.functional as F
from torch import Tensor, nn


class Classifier(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(width, width), nn.Linear(width, classes)

    def forward(self, x: Tensor, learning: bool = True) -> Tensor:
        """Log-probabilities. Unless it is `learning`, only `x` gets a gradient."""
        first, first_bias, second, second_bias = (each if learning else each.detach() for each in self.parameters())
        hidden = F.linear(x.to(first.dtype), first, first_bias).relu()
        return F.linear(hidden, second, second_bias).float().log_softmax(1)
