import numpy as np
import pytest
import torch
from scipy.linalg import eigh
from sklearn.linear_model import Ridge
from torch import nn

from neural_harmonics.models.levelling import Moments, solve_levelling


def levelled(of_images, of_views, width, read=None):
    moments = Moments()
    for pair in zip(of_images.float().split(25), of_views.float().split(25), strict=True):
        moments.add(*pair)
    return solve_levelling(
        moments, width, torch.empty(of_images.shape[1], 0) if read is None else read
    )


def test_the_features_are_scipys_generalised_eigenvectors_turned_to_the_first_summaries(rng):
    summaries = 1 + rng.normal(size=(60, 6)) @ rng.normal(size=(6, 6))
    moves = rng.normal(size=(60, 6)) @ rng.normal(size=(6, 6))
    laplacian, mean = moves.T @ moves / 60, summaries.mean(0)
    covariance = np.cov(summaries.T, bias=True)
    floored = (laplacian + np.outer(mean, mean)) * 6 / np.trace(laplacian) + 0.11 * np.eye(6)
    expected = eigh(covariance + 0.1 * laplacian, floored)[1][:, -3:]
    matrix = levelled(torch.tensor(summaries), torch.tensor(summaries + moves), 3)[0].numpy()
    np.testing.assert_allclose(matrix @ matrix.T, expected @ expected.T, atol=1e-4)
    # No turn brings two sets nearer when their covariance is symmetric and positive.
    shared = matrix.T @ covariance[:, :3]
    np.testing.assert_allclose(shared, shared.T, atol=1e-3)
    assert np.linalg.eigvalsh(shared).min() > 0


def test_levelled_neighbours_share_what_views_share(rng):
    classes = np.arange(400) % 2

    def view():
        steady = (-1) ** (classes[:, None] + np.arange(30)) + 0.2 * rng.normal(size=(400, 30))
        return torch.tensor(5 + np.hstack([steady / 20, rng.normal(size=(400, 6))])).float()

    def agreement(rows):
        unit = nn.functional.normalize(rows)
        return np.mean(classes[(unit @ unit.T).fill_diagonal_(-1).argmax(1)] == classes)

    summaries = view()
    assert agreement(summaries) < 0.75
    assert agreement(summaries @ levelled(summaries, view(), 12)[0]) > 0.85


def test_a_few_images_stretch_no_direction_much():
    summaries, of_views = torch.rand(2, 4, 256, generator=torch.Generator().manual_seed(0))
    gains = torch.linalg.svdvals(levelled(summaries, of_views, 128)[0])
    gains /= gains.mean()  # The features' overall size is free.
    assert 0.7 < gains.min() <= gains.max() < 1.01


@pytest.mark.parametrize("summaries", [torch.zeros(99, 9), torch.ones(99, 9), torch.eye(99, 9)])
def test_views_that_never_differ_leave_the_features_independent(summaries):
    # The mean may be played down by √(10,000 / 0.1), and ties decide how much of it is kept.
    assert torch.linalg.cond(levelled(summaries, summaries, 5, torch.eye(9, 2))[0]) < 317


@pytest.mark.parametrize("outputs", [1, 3, 5, 8])
def test_the_features_keep_whatever_the_projector_reads(outputs):
    torch.manual_seed(outputs)
    read = torch.randn(12, 5) @ torch.randn(5, outputs)
    matrix, from_features = levelled(*torch.rand(2, 80, 12), 5, read)
    torch.testing.assert_close(matrix @ from_features, read, atol=1e-4, rtol=0)


def test_free_features_give_the_projector_its_least_squares_fit_and_its_mean(rng):
    summaries = 3 + rng.normal(size=(200, 10)) * np.linspace(0.2, 2, 10)
    summaries, read = torch.tensor(summaries).float(), torch.randn(10, 4)
    moments = Moments()
    moments.add(summaries, summaries + 0.5 * torch.randn(200, 10))
    matrix, projected = solve_levelling(moments, 6, read, keeps_read=False)
    features, wanted = summaries @ matrix, summaries @ read
    error = features @ projected - wanted
    torch.testing.assert_close(error.mean(0), torch.zeros(4), atol=1e-3, rtol=0)
    best = features @ torch.linalg.lstsq(features, wanted).solution - wanted
    assert error.norm() < 1.3 * best.norm() < wanted.sub(wanted.mean(0)).norm()


def test_with_a_teacher_half_of_a_similarity_is_that_of_scikit_learns_ridge(rng):
    summaries = 1 + rng.normal(size=(60, 6)) @ rng.normal(size=(6, 6))
    views, targets = summaries + rng.normal(size=(60, 6)), rng.normal(size=(60, 2))
    moments, read = Moments(), torch.randn(6, 2)
    for parts in zip(
        *(torch.tensor(x).float().split(25) for x in (summaries, views, targets)), strict=True
    ):
        moments.add(*parts)
    matrix, projected = solve_levelling(moments, 6, read)
    torch.testing.assert_close(matrix @ projected, read, atol=1e-4, rtol=0)

    alone = summaries @ levelled(torch.tensor(summaries), torch.tensor(views), 6)[0].numpy()
    ridge = Ridge(0.3 * 60 * summaries.var(0).mean(), fit_intercept=False).fit(summaries, targets)
    found, *halves = (
        x @ x.T / np.square(x).sum()
        for x in (summaries @ matrix.numpy(), alone, ridge.predict(summaries))
    )
    np.testing.assert_allclose(found, np.mean(halves, 0), atol=1e-5)
