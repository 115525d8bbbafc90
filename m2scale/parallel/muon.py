"""Muon, which steps along the orthogonal matrix nearest to the momentum, so that rare directions learn as fast as
common ones. Its step is scaled to AdamW's size, and so the two share a learning rate.
"""

import torch
from torch import Tensor, nn

_ITERATIONS = 5
_CONSTANT, _LINEAR, _SQUARE = 3.4445, -4.775, 2.0315  # the coefficients of each iteration's polynomial
_ADAM_SIZE = 0.2  # the root mean square of a typical AdamW step, over its rate


def layer_matrices(module: nn.Module) -> list[Tensor]:
    """The weights that Muon updates: those of the linear maps in Transformer layers."""
    parts = module.named_modules()
    return [part.weight for name, part in parts if isinstance(part, nn.Linear) and "layers" in name.split(".")]


def step_size(shape: torch.Size) -> float:
    """What an orthogonal matrix of this shape is multiplied by, for a learning rate of 1."""
    return _ADAM_SIZE * max(shape) ** 0.5


def orthogonalize(matrices: Tensor, in_bf16: bool = False) -> Tensor:
    """[count, rows, columns], each with its singular values moved to about 1 by Newton-Schulz steps.

    The steps are polynomials in the smaller of X @ X.T and X.T @ X. In fp32 they can run on that, and touch X once.
    """
    x, is_tall = matrices.bfloat16() if in_bf16 else matrices, matrices.shape[1] > matrices.shape[2]
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    if in_bf16:
        for _ in range(_ITERATIONS):
            gram = torch.bmm(x.mT, x) if is_tall else torch.bmm(x, x.mT)
            factor = torch.baddbmm(gram, gram, gram, beta=_LINEAR, alpha=_SQUARE)
            x = torch.baddbmm(x, *((x, factor) if is_tall else (factor, x)), beta=_CONSTANT)
        return x
    gram, product = x.mT @ x if is_tall else x @ x.mT, None
    for remaining in reversed(range(_ITERATIONS)):
        factor = _polynomial(gram)
        product = factor if product is None else factor @ product
        gram = factor @ gram @ factor if remaining else gram
    assert product is not None
    return x @ product.mT if is_tall else product @ x


def _polynomial(gram: Tensor) -> Tensor:
    factor = torch.baddbmm(gram, gram, gram, beta=_LINEAR, alpha=_SQUARE)
    factor.diagonal(dim1=1, dim2=2).add_(_CONSTANT)
    return factor
