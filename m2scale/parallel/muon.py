"""Muon, which steps along the orthogonal matrix nearest to the momentum, so that rare directions learn as fast as
common ones. Its step is scaled to AdamW's size, and so the two share a learning rate.
"""

import torch
from torch import Tensor, nn

_ITERATIONS, _COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)
_ADAM_SIZE = 0.2  # the root mean square of a typical AdamW step, over its rate


def layer_matrices(module: nn.Module) -> list[Tensor]:
    """The weights that Muon updates: those of the linear maps in Transformer layers."""
    parts = module.named_modules()
    return [part.weight for name, part in parts if isinstance(part, nn.Linear) and "layers" in name.split(".")]


def muon_step_(momenta: Tensor, in_bf16: bool) -> None:
    """Replace momenta [count, rows, columns], in place, by the update for a learning rate of 1."""
    torch.mul(orthogonalize(momenta, in_bf16), _ADAM_SIZE * max(momenta.shape[1:]) ** 0.5, out=momenta)


def orthogonalize(matrices: Tensor, in_bf16: bool = False) -> Tensor:
    """[count, rows, columns], each with its singular values moved to about 1 by Newton-Schulz steps.

    The steps are polynomials in X @ X.T. In fp32 they can run on that smaller square, and touch X once.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT, in_bf16).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    a, b, c = _COEFFICIENTS
    if in_bf16:
        x = x.bfloat16().contiguous()
        for _ in range(_ITERATIONS):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        return x.float()
    gram, product = x @ x.mT, None
    for remaining in reversed(range(_ITERATIONS)):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor if product is None else factor @ product
        gram = factor @ gram @ factor if remaining else gram
    return product @ x
