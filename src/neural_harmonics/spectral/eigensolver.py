"""The lowest eigenpairs of a symmetric Laplacian, one connected component at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh, splu

from neural_harmonics.array_types import Indices, Matrix
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.spectral.graphs import Graph
from neural_harmonics.threads import one_thread

_LARGEST_DENSE = 400
_TOLERANCE = 1e-8
_LOOSE_TOLERANCE = 1e-3
_LARGEST_RESIDUAL = 1e-6
_MOST_RESTARTS = 60
_SHIFT = 1e-10


class Spectrum(NamedTuple):
    """Eigenvalues in rising order, with orthonormal vectors and ‖Lv − λv‖ for each."""

    values: Matrix
    vectors: Matrix
    residuals: Matrix
    component_sizes: Indices


def lowest_eigenpairs(
    laplacian: Graph, masses: Matrix, count: int, rng: np.random.Generator
) -> Spectrum:
    """Find the `count` lowest eigenpairs after the trivial one, whose vector is √masses.

    With c components the first c − 1 eigenvalues are 0. Their vectors set each component, largest
    first, against all those after it.
    """
    _, labels = connected_components(laplacian, directed=False)
    sizes = np.bincount(labels)
    order = np.argsort(-sizes, kind="stable")
    places = np.argsort(order)[labels]
    contrasts = min(count, len(sizes) - 1)
    values, vectors = np.zeros(count), np.zeros((len(masses), count))
    for place in range(contrasts):
        own, later = places == place, places > place
        vectors[:, place] = np.sqrt(masses) * (
            own / masses[own].sum() - later / masses[later].sum()
        )

    pairs = []
    for rows in (np.flatnonzero(labels == label) for label in order[: count * (count > contrasts)]):
        if wanted := min(count - contrasts, len(rows) - 1):
            block = laplacian[rows][:, rows]
            # Neighbours that lie near each other in memory make each product faster.
            near = reverse_cuthill_mckee(block, symmetric_mode=True)
            found, basis = _connected(block[near][:, near], masses[rows[near]], wanted, rng)
            pairs += [(value, rows[near], basis[:, i]) for i, value in enumerate(found)]
    pairs.sort(key=lambda pair: pair[0])
    for column, (value, rows, vector) in enumerate(pairs[: count - contrasts], contrasts):
        values[column], vectors[rows, column] = max(value, 0), vector

    vectors /= np.linalg.norm(vectors, axis=0)
    residuals = np.linalg.norm(laplacian @ vectors - vectors * values, axis=0)
    if not (residuals <= _LARGEST_RESIDUAL * laplacian.diagonal().max()).all():
        raise HarmonicsError(
            f"The eigenvectors did not converge: a residual is {residuals.max():.1e}. "
            "Use more neighbours, or a larger bandwidth."
        )
    return Spectrum(values, vectors, residuals, sizes[order])


def with_fixed_signs(vectors: Matrix) -> Matrix:
    """Make each column positive at the first row where it is nearly its largest in size."""
    sizes = np.abs(vectors)
    # On a symmetric graph the two extremes tie, and rounding must not choose between them.
    rows = (sizes >= 0.999 * sizes.max(0)).argmax(0)
    return np.where(vectors[rows, np.arange(vectors.shape[1])] < 0, -vectors, vectors)


def _connected(
    laplacian: Graph, masses: Matrix, count: int, rng: np.random.Generator
) -> tuple[Matrix, Matrix]:
    size, bound = len(masses), 2 * laplacian.diagonal().max()
    trivial = np.sqrt(masses / masses.sum())[:, None]
    if size <= max(_LARGEST_DENSE, 5 * count):
        lifted = laplacian.toarray() + 2 * bound * trivial @ trivial.T
        return linalg.eigh(lifted, subset_by_index=(0, count - 1))
    # NumPy and SciPy each bring a BLAS, and two sets of spinning threads starve each other.
    with one_thread():
        try:
            reflected = (bound * sparse.eye_array(size) - laplacian).tocsr()
            basis = _leading(reflected.dot, trivial, count, rng)
        except ArpackNoConvergence:
            # The low eigenvalues crowd together on a long thin graph, whose factors are cheap.
            shifted = (laplacian + _SHIFT * bound * sparse.eye_array(size)).tocsc()
            factors = splu(shifted, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
            basis = _leading(factors.solve, trivial, count, rng)
    values, rotation = linalg.eigh(basis.T @ (laplacian @ basis))
    return values[:count], basis @ rotation[:, :count]


def _leading(
    apply: Callable[[Matrix], Matrix], trivial: Matrix, count: int, rng: np.random.Generator
) -> Matrix:
    """Find a basis that holds the `count` leading eigenvectors of `apply`, besides `trivial`."""

    def lanczos(known: Matrix, wanted: int, tolerance: float) -> tuple[Matrix, Matrix]:
        size, known = len(known), np.asfortranarray(known)

        def away(x: Matrix) -> Matrix:
            return x - known.dot(x.dot(known))

        operator = LinearOperator((size, size), lambda x: away(apply(away(x))), dtype=np.float64)
        return eigsh(
            operator,
            wanted,
            which="LA",
            v0=away(rng.normal(size=size)),
            ncv=max(32 if tolerance < _LOOSE_TOLERANCE else 16, 3 * wanted),
            maxiter=_MOST_RESTARTS,
            tol=tolerance,
        )

    values, basis = lanczos(trivial, count, _TOLERANCE)
    # Lanczos can miss a copy of a repeated eigenvalue, so search what is left until nothing beats
    # the last one kept. A Ritz value never exceeds the eigenvalue that it nears.
    while True:
        known, last = np.hstack([trivial, basis]), np.sort(values)[-count]
        if lanczos(known, 1, _LOOSE_TOLERANCE)[0][0] <= last * (1 + _TOLERANCE):
            return basis
        value, vector = lanczos(known, 1, _TOLERANCE)
        values, basis = np.append(values, value), np.hstack([basis, vector])
