import math
import tracemalloc

import numpy as np
import pytest
from scipy import linalg

from neural_harmonics import HarmonicsError, metrics
from neural_harmonics.metrics import cloud

OF_ROWS = [getattr(metrics, name) for name in metrics.__all__ if name not in ("agreement", "lidar")]


def perplexity(values):
    shares = values[values > 1e-12 * values.max()] / values.sum()
    return np.exp(-(shares * np.log(shares)).sum())


@pytest.fixture(params=[(200, 12), (9, 40), (15, 15)], ids=["tall", "wide", "square"])
def x(request, rng, monkeypatch):
    monkeypatch.setattr(cloud, "_VALUES_AT_ONCE", 100)  # Many blocks.
    return rng.standard_t(3, request.param) * rng.uniform(0.1, 3, request.param[1]) + 2


def test_each_measure_matches_a_direct_svd(x):
    n, d = x.shape
    (u, s, _), centred = np.linalg.svd(x), np.linalg.svd(x - x.mean(0))
    spread, r = centred.S[: min(n - 1, d)], round(perplexity(s))
    units = x / np.linalg.norm(x, axis=1, keepdims=True)
    cosines = np.square(units @ units.T)[~np.eye(n, dtype=bool)]
    slope = np.polyfit(np.log(np.arange(2, 8)), np.log(spread[1:7] ** 2), 1)[0]
    pairs = [
        (metrics.effective_rank(x), perplexity(s)),
        (metrics.effective_rank(x, centre=True), perplexity(spread)),
        (metrics.leverages(x), np.square(u[:, :r]).sum(1)),
        (metrics.leverages(x, rank=3, centre=True), np.square(centred.U[:, :3]).sum(1)),
        (metrics.leverages(x, tol=0), np.square(u[:, : len(s)]).sum(1)),
        (metrics.leverages(x, tol=0.999 * s[3] / s[0]), np.square(u[:, :4]).sum(1)),
        (metrics.coherence(x), n / r * np.square(u[:, :r]).sum(1).max()),
        (metrics.stable_rank(x), np.square(s).sum() / s[0] ** 2),
        (metrics.nesum(x), np.square(spread).sum() / spread[0] ** 2),
        (metrics.condition_number(x), np.linalg.cond(x)),
        (metrics.alpha_req(x, first=2, last=7), -slope),
        (metrics.self_cluster(x), (cosines.mean() - 1 / d) / (1 - 1 / d)),
    ]
    for measured, expected in pairs:
        np.testing.assert_allclose(measured, expected, rtol=1e-7)


@pytest.mark.parametrize("measure", OF_ROWS)
@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_rotation_and_scale_change_nothing(measure, scale, x, rng):
    rotation = np.linalg.qr(rng.normal(size=(x.shape[1],) * 2)).Q
    np.testing.assert_allclose(measure(x @ rotation * scale), measure(x), rtol=1e-7)


def test_known_answers():
    hadamard, classes = linalg.hadamard(64)[:, 1:9], np.repeat(np.eye(3), [10, 30, 60], axis=0)
    assert metrics.coherence(hadamard) == pytest.approx(1)
    for rank in (metrics.effective_rank, metrics.stable_rank, metrics.nesum):
        assert rank(hadamard) == pytest.approx(8)
    assert metrics.coherence(np.eye(64, 8)) == pytest.approx(8)
    assert metrics.coherence(classes, rank=3) == pytest.approx(100 / (3 * 10))
    assert metrics.condition_number(hadamard * np.arange(1, 9)) == pytest.approx(8)
    assert metrics.alpha_req(hadamard * np.arange(1, 9) ** -0.75) == pytest.approx(1.5)


def test_a_constant_has_rank_one_and_no_spread():
    for constant in (np.full((30, 4), 0.1), np.full((3, 40), 0.1)):
        for measure in (metrics.effective_rank, metrics.coherence, metrics.self_cluster):
            assert measure(constant) == pytest.approx(1)
        assert metrics.condition_number(constant) == math.inf
        for measure in (metrics.nesum, metrics.alpha_req):
            with pytest.raises(HarmonicsError, match="Every row is the same"):
                measure(constant)


def test_a_small_spread_far_from_the_origin_keeps_its_digits(rng):
    x = rng.normal(size=(500, 6)) * np.arange(1, 7)
    assert metrics.nesum(x + 1e9) == pytest.approx(metrics.nesum(x), rel=1e-6)


@pytest.mark.parametrize("measure", OF_ROWS)
@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.empty((0, 3)), r"shape \(0, 3\)"),
        (np.ones(3), r"shape \(3,\)"),
        (np.ones((3, 3), complex), "real numbers"),
        (np.zeros((4, 3)), "zero"),
        ([[1, 2], [3, np.nan]], "Row 1 holds NaN"),
        ([[1, 2, 3], [-np.inf, 3, 4]], "Row 1 holds NaN or infinity"),
        (np.broadcast_to(1, (20_000, 20_000)), "limit of 16,384"),
    ],
)
def test_bad_input_is_refused_with_its_cause(measure, x, message):
    with pytest.raises(HarmonicsError, match=message):
        measure(x)


def test_a_mapped_file_is_read_in_blocks_and_in_float64(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(cloud, "_VALUES_AT_ONCE", 2**13)
    x = (rng.normal(size=(25_000, 64)) * 300).astype(np.float16)  # Its squares overflow float16.
    np.save(tmp_path / "x.npy", x)
    tracemalloc.start()
    measured = metrics.coherence(np.load(tmp_path / "x.npy", mmap_mode="r"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    assert measured == pytest.approx(metrics.coherence(x.astype(np.float64)))


@pytest.mark.parametrize("shape", [(3, 200, 10), (2, 6, 20)])
def test_lidar_matches_its_dense_form(shape, rng, monkeypatch):
    monkeypatch.setattr(cloud, "_VALUES_AT_ONCE", 100)
    d = shape[2]
    views = rng.normal(size=shape[1:]) * np.arange(d) + rng.normal(size=shape) + 50
    between = np.cov(views.mean(0).T)
    within = np.mean([np.cov(image.T) for image in views.swapaxes(0, 1)], axis=0)
    root = linalg.inv(linalg.sqrtm(within + 1e-4 * np.trace(between + within) / d * np.eye(d)))
    expected = perplexity(np.linalg.svd(root @ between @ root).S)
    assert metrics.lidar(views) == pytest.approx(expected, rel=1e-6)


def test_lidar_counts_only_what_views_share(rng):
    views = rng.normal(size=(4, 3000, 20))
    views[..., :5] += 30 * rng.normal(size=(3000, 5))
    views[..., 5:] *= 100
    assert metrics.lidar(views, ridge=1e-9) == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize(
    ("views", "message"),
    [
        (np.full((3, 5, 3), 0.1), "same mean"),
        (np.ones((1, 5, 3)), "2 or more"),
        (np.ones((2, 0, 3)), "no side 0"),
        (np.full((2, 5, 3), np.nan), "NaN"),
    ],
)
def test_lidar_refuses_bad_input(views, message):
    with pytest.raises(HarmonicsError, match=message):
        metrics.lidar(views)
