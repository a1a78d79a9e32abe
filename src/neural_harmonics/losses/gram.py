"""Sums over a d × d matrix of column products, computed from the smaller side."""

from torch import Tensor


def off_diagonal_energy(left: Tensor, right: Tensor) -> Tensor:
    """Sum the squares of the off-diagonal entries of leftᵀ·right, for inputs of shape (..., n, d).

    With n < d this uses ‖LᵀR‖² = ⟨LLᵀ, RRᵀ⟩, which needs only n × n matrices.
    """
    rows, columns = left.shape[-2:]
    if rows < columns:
        left_gram = left @ left.mT
        squares = left_gram * (left_gram if right is left else right @ right.mT)
    else:
        squares = (left.mT @ right).square()
    return squares.sum((-2, -1)) - (left * right).sum(-2).square().sum(-1)
