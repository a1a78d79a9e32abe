import numpy as np
import pytest
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

from neural_harmonics import HarmonicsError
from neural_harmonics.spectral import (
    augmentation_graph,
    heat_kernel,
    heat_operator,
    laplacian,
    neighbour_graph,
    neighbours,
)
from neural_harmonics.spectral.shortlist import Cells

KINDS = ["random_walk", "symmetric", "unnormalised"]


@pytest.fixture
def points(rng):
    return rng.normal(size=(60, 3))


@pytest.fixture
def weights(points):
    return neighbour_graph(points, n_neighbors=6)


def test_the_neighbour_graph_is_scikit_learns_made_symmetric(points):
    directed = kneighbors_graph(points, 5).toarray()
    graph = neighbour_graph(points, n_neighbors=5, affinity="connectivity")
    assert sparse.issparse(graph)
    np.testing.assert_array_equal(graph.toarray(), np.maximum(directed, directed.T))


def test_a_radius_graph_has_gaussian_weights(points):
    distances = cdist(points, points)
    expected = np.exp(-np.square(distances / 0.7)) * (distances <= 1.2) * (distances > 0)
    graph = neighbour_graph(points, radius=1.2, bandwidth=0.7)
    np.testing.assert_allclose(graph.toarray(), expected, atol=1e-12)


def test_von_mises_fisher_weights_depend_on_cosines_alone(points):
    concentration, cosines = 3.0, 1 - cdist(points, points, "cosine")
    graph = neighbour_graph(
        points, n_neighbors=59, affinity="von_mises_fisher", bandwidth=(2 / concentration) ** 0.5
    )
    expected = np.exp(concentration * (cosines - 1)) - np.eye(60)
    np.testing.assert_allclose(graph.toarray(), expected, atol=1e-12)


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e7)])
def test_the_bandwidth_follows_the_data(rng, scale, shift):
    points = rng.normal(size=(80, 20))
    moved = neighbour_graph(points * scale + shift)
    np.testing.assert_allclose(moved.toarray(), neighbour_graph(points).toarray(), atol=1e-6)


@pytest.mark.parametrize("spread", [1, 1e-5], ids=["loose", "too tight for float32"])
@pytest.mark.parametrize("count", [1, 10])
def test_the_exact_search_is_that_of_all_distances(rng, spread, count):
    points = rng.normal(size=(7, 20))[np.arange(1003) % 7] + spread * rng.normal(size=(1003, 20))
    queries = np.vstack([points[:200] + spread * rng.normal(size=(200, 20)), 50 * points[:3]])
    distances, rows = neighbours.NeighbourIndex(points).nearest(queries, count)
    table = np.linalg.norm(queries[:, None] - points, axis=2)
    np.testing.assert_allclose(distances, np.sort(table)[:, :count], rtol=1e-5)
    np.testing.assert_array_equal(np.sort(rows), np.sort(table.argsort()[:, :count]))


@pytest.mark.parametrize("seed", range(6))
def test_skipping_far_cells_loses_no_neighbour(seed):
    rng, width = np.random.default_rng(seed), 9 + 5 * seed
    points = rng.standard_t(3, (rng.integers(2000, 5000), 3)) @ rng.normal(size=(3, width))
    points = (points + 0.1 * rng.normal(size=points.shape)).round(seed % 3)  # Some of them tie.
    queries = np.vstack([points[::20], 1.3 * points[:50], 1e6 * points[:2]])
    distances, rows = neighbours.NeighbourIndex(points).nearest(queries, count := 1 + 20 * seed)
    table = cdist(queries, points)
    np.testing.assert_allclose(distances, np.sort(table)[:, :count], rtol=1e-6, atol=1e-4)
    np.testing.assert_allclose(distances, np.take_along_axis(table, rows, 1), rtol=1e-6, atol=1e-4)
    assert (np.diff(np.sort(rows)) > 0).all()


def test_the_shortlist_vouches_for_ordinary_queries(rng):
    points = rng.normal(size=(3000, 3)) @ rng.normal(size=(3, 12))
    cells = Cells(points)
    rows, squares = cells.shortlist(points, 9)
    floors = squares[:, -1] - 2 * cells.rounding(np.square(points).sum(1))
    table = cdist(points, points, "sqeuclidean")
    assert (floors <= np.sort(table)[:, 8]).all()
    assert (floors > np.sort(table)[:, 4]).mean() > 0.99
    assert (rows[:, :4] == table.argsort()[:, :4]).mean() > 0.99


def test_the_approximate_search_finds_nearly_every_neighbour(rng, monkeypatch):
    monkeypatch.setattr(neighbours, "_MOST_POINTS_SEARCHED_EXACTLY", 100)
    points = rng.normal(size=(3000, 4)) @ rng.normal(size=(4, 20))
    index = neighbours.NeighbourIndex(points)
    distances, rows = index.nearest(points, 10)
    true_distances, true_rows = NearestNeighbors().fit(points).kneighbors(points, 10)
    assert not index.is_exact
    assert (rows == true_rows).mean() > 0.98
    same = rows == true_rows
    np.testing.assert_allclose(distances[same], true_distances[same], atol=1e-4)


def test_the_laplacians_match_scipy(weights):
    dense = weights.toarray()
    expected = {
        "unnormalised": csgraph.laplacian(dense),
        "symmetric": csgraph.laplacian(dense, normed=True),
        "random_walk": np.eye(60) - dense / dense.sum(1, keepdims=True),
    }
    for kind, matrix in expected.items():
        np.testing.assert_allclose(laplacian(weights, kind).toarray(), matrix, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_the_heat_kernel_is_the_matrix_exponential(weights, kind, rng):
    expected = linalg.expm(-0.8 * laplacian(weights, kind).toarray())
    signals, operator = rng.normal(size=(60, 3)), heat_operator(weights, 0.8, kind=kind)
    np.testing.assert_allclose(heat_kernel(weights, 0.8, kind=kind), expected, atol=1e-10)
    np.testing.assert_allclose(operator @ signals, expected @ signals, atol=1e-10)
    np.testing.assert_allclose(operator.T @ signals[:, 0], expected.T @ signals[:, 0], atol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rank", [1, 5, 60])
def test_the_truncated_kernel_keeps_the_lowest_pairs(weights, kind, rank):
    values, vectors = np.linalg.eig(laplacian(weights, kind).toarray())
    kept = np.argsort(values.real)[:rank]
    expected = (vectors[:, kept] * np.exp(-2 * values[kept])) @ np.linalg.inv(vectors)[kept]
    np.testing.assert_allclose(heat_kernel(weights, 2, kind=kind, rank=rank), expected, atol=1e-8)
    operator = heat_operator(weights, 2, kind=kind, rank=rank)
    np.testing.assert_allclose(operator @ np.eye(60), expected, atol=1e-8)


def test_the_augmentation_graph_has_the_closed_form_kernel():
    averaging = np.kron(np.eye(4), np.full((3, 3), 1 / 3))
    expected = averaging + np.exp(-0.5) * (np.eye(12) - averaging)
    np.testing.assert_allclose(heat_kernel(augmentation_graph(4, 3), 0.5), expected, atol=1e-12)


def test_a_node_with_no_edge_keeps_its_heat():
    weights = linalg.block_diag(1 - np.eye(2), [[0]])
    np.testing.assert_allclose(heat_kernel(weights, 3)[2], [0, 0, 1], atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: laplacian([[0, -1], [-1, 0]]), "a weight is -1"),
        (lambda: laplacian([[0, 1], [2, 0]]), "not symmetric"),
        (lambda: laplacian(np.ones((2, 3))), "square"),
        (lambda: laplacian(np.ones((2, 2)), "normal"), "Unknown Laplacian"),
        (lambda: heat_kernel(np.ones((2, 2)), -1), "t must be 0 or more"),
        (lambda: heat_kernel(sparse.eye_array(10_001), 1), "limit of 10,000"),
        (lambda: neighbour_graph(np.eye(3), bandwidth=0.01), "typical one is 1.41 long"),
        (lambda: neighbour_graph(np.eye(3), radius=0.1), "Raise the radius"),
        (lambda: neighbour_graph([[0, 0], [1, 2]], affinity="von_mises_fisher"), "Row 0"),
    ],
)
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(HarmonicsError, match=message):
        call()
