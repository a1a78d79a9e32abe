"""The three graph Laplacians."""

from typing import Any, Literal, get_args

import numpy as np
from scipy import sparse

from neural_harmonics.array_types import Matrix
from neural_harmonics.errors import unknown
from neural_harmonics.spectral.graphs import Graph, checked_graph

Kind = Literal["random_walk", "symmetric", "unnormalised"]


def laplacian(weights: Any, kind: Kind = "random_walk") -> Graph:
    """Return I − D⁻¹W, I − D^(−1/2) W D^(−1/2) or D − W, as a sparse matrix.

    Args:
        weights: W, dense or sparse, symmetric and non-negative. Its diagonal counts towards the
            degrees D. A node with no edge gets a row of zeros.
        kind: random_walk, symmetric or unnormalised.
    """
    symmetric, masses = symmetric_form(checked_graph(weights), kind)
    if kind != "random_walk":
        return symmetric
    return rescaled(symmetric, masses**-0.5, masses**0.5)


def symmetric_form(graph: Graph, kind: Kind) -> tuple[Graph, Matrix]:
    """Return a symmetric matrix S with the Laplacian's spectrum, and masses m with S√m = 0."""
    if kind not in get_args(Kind):
        raise unknown("Laplacian", kind, get_args(Kind))
    degrees = graph.sum(1)
    unnormalised = (sparse.diags_array(degrees) - graph).tocsr()
    if kind == "unnormalised":
        return unnormalised, np.ones(len(degrees))
    masses = np.where(degrees > 0, degrees, degrees.mean() or 1.0)
    return rescaled(unnormalised, masses**-0.5, masses**-0.5), masses


def rescaled(matrix: Graph, rows: Matrix, columns: Matrix) -> Graph:
    return (sparse.diags_array(rows) @ matrix @ sparse.diags_array(columns)).tocsr()
