import numpy as np
import pytest
import torch
from scipy import linalg

from neural_harmonics import HarmonicsError, LaplacianEigenmaps, NeuralEigenmaps
from neural_harmonics.spectral.ritz import Harmonics

SIGMA = 0.2


def least_cosine(first, second):
    return np.cos(linalg.subspace_angles(first - first.mean(0), second - second.mean(0)).max())


def on_circle(angles):
    return np.column_stack([np.cos(angles), np.sin(angles)])


def on_sphere(points):
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def test_the_circle_gives_sines_and_cosines_in_order(rng):
    def turned(points, rng):
        return on_circle(np.arctan2(*points.T[::-1]) + rng.normal(0, SIGMA, len(points)))

    points = on_circle(rng.uniform(0, 2 * np.pi, 20_000))
    model = NeuralEigenmaps(6, augment=turned, n_steps=600).fit(points)
    expected = 1 - np.exp(-np.square(np.repeat([1, 2, 3], 2) * SIGMA))
    np.testing.assert_allclose(model.eigenvalues_, expected, atol=0.02)
    angles = rng.uniform(0, 2 * np.pi, 2000)
    for order, pair in enumerate(np.hsplit(model.transform(on_circle(angles)), 3), 1):
        assert least_cosine(pair, on_circle(order * angles)) > 0.99


def test_the_sphere_gives_spherical_harmonics_in_order(rng):
    def moved(points, rng):
        return on_sphere(points + rng.normal(0, SIGMA, points.shape))

    model = NeuralEigenmaps(8, augment=moved, n_steps=600)
    model.fit(on_sphere(rng.normal(size=(20_000, 3))))
    degrees = np.repeat([1, 2], [3, 5])
    expected = 1 - np.exp(-degrees * (degrees + 1) * SIGMA**2)
    np.testing.assert_allclose(model.eigenvalues_, expected, atol=0.02)
    points = on_sphere(rng.normal(size=(4000, 3)))
    (x, y, z), learned = points.T, model.transform(points)
    quadratic = np.column_stack([x * y, y * z, z * x, x * x - y * y, 3 * z * z - 1])
    assert least_cosine(learned[:, :3], points) > 0.99
    assert least_cosine(learned[:, 3:], quadratic) > 0.99


def test_neighbour_pairs_give_the_graphs_eigenvectors(rng):
    points = rng.uniform(0, [1.5, 1], (600, 2))
    exact = LaplacianEigenmaps(2, n_neighbors=40).fit(points)
    learned = NeuralEigenmaps(2, n_neighbors=40, n_steps=500).fit(points)
    np.testing.assert_allclose(learned.eigenvalues_, exact.eigenvalues_, atol=0.01)
    assert least_cosine(learned.transform(points), exact.embedding_) > 0.97


def test_fitting_leaves_torchs_random_state_alone(rng):
    before = torch.get_rng_state()
    NeuralEigenmaps(n_steps=2).fit(rng.normal(size=(30, 2)))
    assert torch.equal(torch.get_rng_state(), before)


def test_an_augmentation_of_the_wrong_shape_is_named(rng):
    with pytest.raises(HarmonicsError, match="augment must return"):
        NeuralEigenmaps(augment=lambda points, rng: points[:, :1]).fit(rng.normal(size=(30, 2)))


def test_the_ritz_step_unmixes_known_correlations_and_drops_copies(rng):
    correlations, mixing = np.array([0.9, 0.6, 0.2]), rng.normal(size=(3, 5))

    def draw():
        shared, own = rng.normal(size=(20_000, 3)), rng.normal(size=(3, 20_000, 3))
        return np.sqrt(correlations) * shared + np.sqrt(1 - correlations) * own

    harmonics, sources = Harmonics.fit(draw() @ mixing + 4, draw() @ mixing + 4), draw()[0]
    np.testing.assert_allclose(harmonics.eigenvalues, 1 - correlations, atol=0.02)
    overlaps = harmonics(sources @ mixing + 4).T @ sources / len(sources)
    np.testing.assert_allclose(np.abs(overlaps), np.eye(3), atol=0.05)


def test_the_ritz_step_finds_no_harmonic_in_noise(rng):
    harmonics = Harmonics.fit(*rng.normal(size=(2, 2, 400, 100)))
    assert harmonics.eigenvalues[:10].mean() == pytest.approx(1, abs=0.06)
