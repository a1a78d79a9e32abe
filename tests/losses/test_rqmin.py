import numpy as np
import pytest
import torch
from scipy.linalg import expm, hadamard
from sklearn.preprocessing import normalize, scale

from neural_harmonics import HarmonicsError
from neural_harmonics.losses import rqmin


@pytest.mark.parametrize("a", [2, 3, 5])
@pytest.mark.parametrize("t", [0.1, 1.0, 7.0])
def test_trace_equals_that_of_the_heat_kernel(rng, a, t):
    batch, d = 7, 4
    # Large values make the ε of the normalisation negligible.
    views = 1e4 * (rng.normal(size=(batch, d)) + rng.normal(size=(a, batch, d)))
    z = views.reshape(-1, d) - views.mean((0, 1))
    z /= np.linalg.norm(z, axis=0)
    weights = np.kron(np.ones((a, a)), np.eye(batch))
    laplacian = np.eye(a * batch) - weights / weights.sum(1, keepdims=True)

    loss = rqmin(torch.from_numpy(views), gamma=0, t=t).item()
    assert d * (1 - loss * (a - 1) / a) == pytest.approx(np.trace(z.T @ expm(-t * laplacian) @ z))


def test_agreeing_orthogonal_outputs_score_zero_and_unrelated_views_about_one(rng):
    columns = torch.from_numpy(hadamard(16, float)[:, 1:])
    assert rqmin(columns.expand(3, -1, -1)) == pytest.approx(0, abs=1e-4)
    unrelated = torch.from_numpy(rng.normal(size=(3, 4000, 8)))
    assert rqmin(unrelated) == pytest.approx(1, abs=0.02)


def test_quadratic_penalty_reaches_its_floor_on_a_tight_frame():
    # Eight centred rows span seven directions, and each is used by four of the 28 columns.
    views = torch.from_numpy(np.tile(hadamard(8, float)[:, 1:], 4)).view(2, 4, 28)
    penalty = rqmin(views, penalty="quadratic", gamma=1) - rqmin(views, gamma=0)
    assert penalty == pytest.approx(28 / (8 - 1) - 1, rel=1e-4)


def test_the_exponential_penalty_is_a_log_mean_over_the_views_of_other_images(rng):
    views = rng.normal(size=(3, 7, 5))
    rows, image = normalize(scale(views.reshape(-1, 5))), np.arange(21) % 7
    means = [np.exp(rows[image != image[i]] @ rows[i] / 0.3).mean() for i in range(21)]
    views = torch.from_numpy(views)
    loss, rayleigh = (rqmin(views, penalty="exponential", gamma=gamma) for gamma in (1, 0))
    assert loss - rayleigh == pytest.approx(np.log(means).mean(), rel=1e-4)
    partners = (image == image[:, None]) & ~np.eye(21, dtype=bool)
    assert rayleigh == pytest.approx(1 - (rows @ rows.T)[partners].mean(), rel=1e-4)


def test_on_the_sphere_the_loss_is_that_of_standardised_rows_of_one_length(rng):
    views = 3 + rng.normal(size=(3, 20, 5)) * rng.uniform(1, 9, 5) * rng.uniform(1, 9, (20, 1))
    rows = normalize(scale(views.reshape(-1, 5))).reshape(views.shape)
    on_sphere, plain = (rqmin(torch.from_numpy(views), sphere=on).item() for on in (True, False))
    assert on_sphere == pytest.approx(rqmin(torch.from_numpy(rows)).item(), rel=1e-3)
    assert on_sphere != pytest.approx(plain, rel=5e-3)
    assert rqmin(torch.ones(2, 8, 4), sphere=True) == pytest.approx(2)


@pytest.mark.parametrize("settings", [{"penalty": "cubic"}, {"gamma": -1}, {"t": 0}])
def test_bad_settings_are_named(settings):
    with pytest.raises(HarmonicsError, match=next(iter(settings))):
        rqmin(torch.zeros(2, 4, 4), **settings)
