"""Measures of the graph that joins each row to its nearest, by cosine once the rows are centred."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.preprocessing import normalize

from neural_harmonics.array_types import Indices, Matrix
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.metrics.cloud import checked_array, largest_value
from neural_harmonics.metrics.pairs import nearest_rows
from neural_harmonics.spectral.eigensolver import Spectrum, lowest_eigenpairs
from neural_harmonics.spectral.graphs import neighbour_graph
from neural_harmonics.spectral.laplacians import symmetric_form

FEWEST_FOR_A_GRAPH = 100
_NEIGHBOURS = _EIGENVALUES = 10
# Neighbours grow closer as rows are added, so a fixed number also keeps the scale fixed.
_MOST_ROWS = 2048


def leakage(x: NDArray[Any]) -> float:
    """The mean of the lowest eigenvalues of the graph's Laplacian.

    By Cheeger's inequalities, it is small exactly when the graph has clusters that few edges leave.
    Levelling never sees this graph, and so does not lower it by construction.
    """
    return float(graph_spectrum(x).values.mean())


def agreement(x: ArrayLike, reference: ArrayLike) -> float:
    """How well the neighbours in `x` keep to the clusters of `reference`, from about 0 up to 1.

    It is the mean cosine between a row and its ten nearest in `x`, measured in the spectral
    embedding of `reference`. Of more than 2,048 rows, a fixed random 2,048 are used.

    Args:
        x: An encoder's features (n, d) of at least 100 images.
        reference: A published model's features of the same images, in the same order.
    """
    return float(Reference(reference).scores(x).mean())


class Reference:
    """The spectral embedding of one model's features, in which others' neighbours are judged."""

    def __init__(self, features: ArrayLike) -> None:
        array = checked_array(features, "rows", "columns")
        self._count, self._rows = len(array), sample_for_agreement(len(array))
        if self._count < FEWEST_FOR_A_GRAPH:
            raise HarmonicsError(
                f"Agreement needs {FEWEST_FOR_A_GRAPH} images or more, and there are {self._count}."
            )
        if not (sample := self._centred_sample(array)).any():
            raise HarmonicsError("Every row of the reference is the same, so it has no clusters.")
        self._places = normalize(graph_spectrum(sample).vectors)

    def scores(self, features: ArrayLike) -> Matrix:
        """Return the agreement of each row of the sample."""
        array = checked_array(features, "rows", "columns")
        wanted = f"the reference's {self._count:,}"
        require(len(array) == self._count, "The number of rows", len(array), wanted)
        nearest = nearest_rows(self._centred_sample(array), _NEIGHBOURS)
        return (self._places * self._places[nearest].mean(1)).sum(1)

    def _centred_sample(self, x: NDArray[Any]) -> Matrix:
        sample = np.divide(x[self._rows], largest_value(x) or 1, dtype=np.float64)
        sample -= sample[0]  # Equal rows then give exactly 0.
        return sample - sample.mean(0)


def sample_for_agreement(count: int) -> Indices:
    """Draw the rows to compare. They are shuffled, or the order of classes would break ties."""
    return np.random.default_rng(0).permutation(count)[:_MOST_ROWS]


def graph_spectrum(x: NDArray[Any], count: int = _EIGENVALUES) -> Spectrum:
    directions = normalize(x - x.mean(0))
    graph = neighbour_graph(directions, n_neighbors=_NEIGHBOURS, affinity="connectivity")
    laplacian, masses = symmetric_form(graph, "symmetric")
    return lowest_eigenpairs(laplacian, masses, count, np.random.default_rng(0))
