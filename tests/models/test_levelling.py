import numpy as np
import pytest
import torch
from scipy.linalg import fractional_matrix_power
from torch import nn

from neural_harmonics.models.compact import Halves
from neural_harmonics.models.levelling import Leveller, levelling_matrix


def test_the_matrix_is_the_inverse_root_of_the_floored_laplacian(rng):
    features = 1 + rng.normal(size=(60, 6))
    moves = rng.normal(size=(60, 6)) @ rng.normal(size=(6, 6))
    laplacian, mean = np.cov(moves.T), features.mean(0)
    floor = (0.3 + 0.1**2) * np.trace(laplacian) / 6
    expected = fractional_matrix_power(laplacian + np.outer(mean, mean) + floor * np.eye(6), -0.5)
    matrix = levelling_matrix(torch.tensor(features), torch.tensor(features + moves))
    np.testing.assert_allclose(matrix, 6 * expected / np.trace(expected))


def test_levelled_neighbours_share_what_views_share(rng):
    classes = np.arange(400) % 2

    def view():
        steady = (-1) ** (classes[:, None] + np.arange(30)) + 0.2 * rng.normal(size=(400, 30))
        return torch.tensor(50 + np.hstack([steady / 20, rng.normal(size=(400, 6))]))

    def agreement(rows):
        unit = nn.functional.normalize(rows)
        return np.mean(classes[(unit @ unit.T).fill_diagonal_(-1).argmax(1)] == classes)

    features = view()
    assert agreement(features) < 0.75
    assert agreement(features @ levelling_matrix(features, view())) > 0.85


def test_a_few_images_change_little():
    features, of_views = torch.rand(2, 4, 512, generator=torch.Generator().manual_seed(0))
    gains = torch.linalg.eigvalsh(levelling_matrix(features, of_views))
    assert 0.7 < gains.min() <= gains.max() < 1.01


@pytest.mark.parametrize("features", [torch.zeros(99, 5), torch.ones(99, 5), torch.eye(99, 5)])
def test_views_that_never_differ_leave_the_matrix_invertible(features):
    assert torch.linalg.cond(levelling_matrix(features, features)) < 200


def test_the_next_layer_gives_the_same_outputs_after_each_change():
    torch.manual_seed(0)
    leveller, reader, features = Leveller(5), nn.Linear(5, 3), torch.randn(9, 5)
    before = reader(features)
    for matrix in torch.eye(5) + 0.3 * torch.randn(2, 5, 5):
        leveller.change(matrix, reader)
        torch.testing.assert_close(leveller(features), features @ matrix)
        torch.testing.assert_close(reader(leveller(features)), before)


@pytest.mark.parametrize(("height", "means"), [(1, [0, 0]), (3, [0.5, 1.5]), (4, [0.5, 2.5])])
def test_halves_of_maps_of_any_height(height, means):
    rows = torch.arange(float(height))[:, None] + torch.tensor([-1.0, 1.0])
    upper, lower = means
    assert Halves()(torch.stack([rows, -rows])[None]).tolist() == [[upper, -upper, lower, -lower]]
