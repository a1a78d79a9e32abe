import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_distances

from neural_harmonics.array_types import as_float32
from neural_harmonics.spectral import cosines


def assert_nearest(table, queries, count, tolerance=2e-6):
    rows = cosines.nearest_by_cosine(table, queries, count)
    distances = cosine_distances(queries.astype(float), table.astype(float))
    found = np.take_along_axis(distances, rows, 1)
    np.testing.assert_allclose(found, np.sort(distances)[:, :count], atol=tolerance)
    assert (np.diff(np.sort(rows)) > 0).all()
    assert rows.min() >= 0


def test_every_finite_half_precision_number_converts_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)]
    assert as_float32(halves).tobytes() == halves.astype(np.float32).tobytes()


def test_many_neighbours_are_found_under_a_large_common_mean(rng):
    points = (20 + rng.normal(size=(9100, 16))).astype(np.float32)
    assert_nearest(points[100:], points[:100], 10, tolerance=2e-8)


@pytest.mark.parametrize(("rows", "count"), [(1, 1), (2, 2), (10, 10), (257, 257), (900, 800)])
def test_a_small_table_may_be_listed_whole(rng, rows, count):
    assert_nearest(rng.normal(size=(rows, 5)), rng.normal(size=(7, 5)), count)


@pytest.mark.parametrize("candidates", [1, 16], ids=["lists too short", "ample lists"])
@pytest.mark.parametrize("noise", [0.5, 9], ids=["sketched", "too noisy to sketch"])
def test_sketches_lose_no_neighbour(rng, monkeypatch, noise, candidates):
    monkeypatch.setattr(cosines, "_COMPONENTS", 8)
    monkeypatch.setattr(cosines, "_CANDIDATES", candidates)
    points = rng.normal(size=(6000, 6)) @ rng.normal(size=(6, 30))
    points = (points + noise * rng.normal(size=points.shape)).astype(np.float16)
    points[::97], points[1::89] = 0, points[1]
    monkeypatch.setattr(cosines, "_VALUES_AT_ONCE", 2**14)
    assert_nearest(points[200:], points[:200], 10)


def test_a_blank_row_is_farther_than_any_positive_cosine():
    table = np.array([[0, 0], [1, 9], [-1, 9]], np.float32)
    assert cosines.nearest_by_cosine(table, np.eye(1, 2), 3).tolist() == [[1, 0, 2]]
    assert_nearest(np.zeros((300, 4), np.float32), np.ones((3, 4), np.float32), 5)
