import numpy as np
import pytest
from scipy import linalg, sparse
from scipy.spatial.distance import pdist
from sklearn.datasets import make_swiss_roll
from sklearn.manifold import SpectralEmbedding

from neural_harmonics import DiffusionMap, HarmonicsError, LaplacianEigenmaps
from neural_harmonics.spectral import eigensolver, heat_kernel, neighbour_graph

BOTH = pytest.mark.parametrize("Estimator", [LaplacianEigenmaps, DiffusionMap])


def chain(size, closed=False):
    graph = sparse.eye_array(size, k=1) + closed * sparse.eye_array(size, k=1 - size)
    return graph + graph.T


def least_cosine(first, second):
    return np.cos(linalg.subspace_angles(first, second).max())


@pytest.fixture(scope="module")
def roll():
    return make_swiss_roll(1200, random_state=0)[0]


@pytest.mark.parametrize("size", [12, 600])
def test_the_cycle_has_each_eigenvalue_twice(size):
    model = LaplacianEigenmaps(6, affinity="precomputed").fit(chain(size, closed=True))
    orders = np.repeat([1, 2, 3], 2)
    np.testing.assert_allclose(model.eigenvalues_, 1 - np.cos(2 * np.pi * orders / size), rtol=1e-6)
    angles = 2 * np.pi * np.arange(size)[:, None] * orders / size + np.tile([0, np.pi / 2], 3)
    assert least_cosine(model.embedding_, np.cos(angles)) > 1 - 1e-8


def test_the_complete_graph_has_one_eigenvalue():
    model = LaplacianEigenmaps(4, affinity="precomputed").fit(1 - np.eye(9))
    np.testing.assert_allclose(model.eigenvalues_, 9 / 8)


def test_a_long_chain_is_solved_to_a_small_residual():
    model = LaplacianEigenmaps(3, affinity="precomputed").fit(chain(20_000))
    expected = 1 - np.cos(np.pi * np.arange(1, 4) / 19_999)
    np.testing.assert_allclose(model.eigenvalues_, expected, rtol=1e-5)
    assert model.residuals_.max() < 1e-9


def test_a_wrong_eigenvector_is_an_error(roll, monkeypatch):
    monkeypatch.setattr(eigensolver, "_TOLERANCE", 0.1)
    with pytest.raises(HarmonicsError, match="did not converge"):
        LaplacianEigenmaps(5).fit(roll)


def test_the_subspace_is_scikit_learns_on_the_same_graph(roll):
    model = LaplacianEigenmaps(5).fit(roll)
    reference = SpectralEmbedding(5, affinity="precomputed", random_state=0)
    assert least_cosine(model.embedding_, reference.fit_transform(model.affinity_matrix_)) > 0.99999


def test_heat_scaling_makes_inner_products_the_kernel(rng):
    graph = neighbour_graph(rng.normal(size=(40, 2)))
    z = LaplacianEigenmaps(39, affinity="precomputed", t=1.5).fit_transform(graph)
    shares = graph.sum(1) / graph.sum()
    np.testing.assert_allclose((1 + z @ z.T) * shares, heat_kernel(graph, 1.5), atol=1e-10)


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_diffusion_coordinates_give_the_distance_between_walks(rng, alpha):
    graph = neighbour_graph(rng.normal(size=(40, 2))).toarray()
    z = DiffusionMap(39, affinity="precomputed", alpha=alpha, t=3).fit_transform(graph)
    graph /= np.outer(graph.sum(1), graph.sum(1)) ** alpha
    walks = np.linalg.matrix_power(graph / graph.sum(1, keepdims=True), 3)
    np.testing.assert_allclose(pdist(z), pdist(walks / np.sqrt(graph.sum(1) / graph.sum())))


def test_a_disconnected_graph_is_reported_and_gives_one_answer(rng):
    sizes = [30, 500, 80]
    points = np.vstack([rng.normal(100 * i, 1, (size, 3)) for i, size in enumerate(sizes)])
    with pytest.warns(UserWarning, match="3 pieces, of 500, 80, 30 distinct"):
        first, second = [LaplacianEigenmaps(4, random_state=seed).fit(points) for seed in (0, 1)]
    np.testing.assert_allclose(first.embedding_, second.embedding_, atol=1e-4)
    assert first.component_sizes_.tolist() == [500, 80, 30]
    assert (first.eigenvalues_ > 0).tolist() == [False, False, True, True]
    pieces = np.split(first.embedding_[:, :2], np.cumsum(sizes)[:-1])
    assert max(np.ptp(piece, axis=0).max() for piece in pieces) < 1e-10
    assert pdist([piece[0] for piece in pieces]).min() > 1


@BOTH
def test_signs_do_not_depend_on_the_seed(Estimator, roll):
    first, second = (Estimator(4, random_state=seed).fit_transform(roll) for seed in (0, 1))
    np.testing.assert_allclose(first, second, atol=1e-3)


@BOTH
def test_many_identical_rows_share_coordinates_and_change_nothing(Estimator, roll):
    coordinates = Estimator().fit_transform(np.vstack([roll, np.tile(roll[7], (50, 1))]))
    np.testing.assert_array_equal(coordinates[-50:], np.tile(coordinates[7], (50, 1)))
    np.testing.assert_array_equal(coordinates[:-50], Estimator().fit_transform(roll))


@BOTH
def test_the_unit_of_length_does_not_matter(Estimator, roll):
    scaled = Estimator().fit_transform(roll * 1e6)
    np.testing.assert_allclose(scaled, Estimator().fit_transform(roll), atol=1e-5)


@BOTH
@pytest.mark.parametrize("settings", [{}, {"radius": 3.5}, {"affinity": "von_mises_fisher"}])
def test_a_new_point_lands_beside_its_twin(Estimator, settings, roll, rng):
    model = Estimator(3, **settings).fit(roll)
    np.testing.assert_array_equal(model.transform(roll), model.embedding_)
    nudged = roll + rng.normal(0, 1e-3, roll.shape)
    placed = model.transform(nudged)
    assert np.abs(placed - model.embedding_).mean() < 0.01
    np.testing.assert_allclose(model.transform(nudged[5:6]), placed[5:6], atol=1e-10)
    assert np.abs(model.transform(np.full((1, 3), 1e4))).max() < 10


@BOTH
def test_the_graphs_own_rows_extend_to_the_fit(Estimator, roll):
    graph = neighbour_graph(roll)
    model = Estimator(3, affinity="precomputed").fit(graph)
    np.testing.assert_allclose(model.transform(graph), model.embedding_, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (LaplacianEigenmaps(affinity="precomputed"), np.eye(4) - 0.1, "a weight is -0.1"),
        (LaplacianEigenmaps(), np.ones((30, 2)), "distinct rows, and there are 1"),
        (LaplacianEigenmaps(0), np.eye(4), "n_components must be"),
        (LaplacianEigenmaps(affinity="rbf"), np.eye(4), "Unknown affinity"),
        (DiffusionMap(alpha=2), np.eye(4), "alpha must be"),
    ],
)
def test_bad_input_is_refused_with_its_cause(model, X, message):
    with pytest.raises(HarmonicsError, match=message):
        model.fit(X)
