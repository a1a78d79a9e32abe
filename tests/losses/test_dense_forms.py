"""Each loss against its textbook form, written with every matrix in full."""

from functools import partial
from itertools import combinations

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from neural_harmonics import HarmonicsError, losses

EVERY_LOSS = [getattr(losses, name) for name in losses.__all__]


def off_diagonal(matrix):
    return matrix[~torch.eye(len(matrix), dtype=torch.bool)]


def dense_rqmin(views, gamma, shape=lambda overlap: overlap):
    a, batch, d = views.shape
    z = views.reshape(-1, d)
    z = z - z.mean(0)
    z = z / (torch.linalg.vector_norm(z, dim=0) ** 2 + 1e-5 * a * batch).sqrt()
    averaging = torch.kron(torch.ones(a, a), torch.eye(batch)).double() / a
    rayleigh = a / (a - 1) * (1 - torch.trace(z.T @ averaging @ z) / d)
    return rayleigh + gamma * shape(off_diagonal(z.T @ z).square().sum() / d)


def dense_vicreg(x, y, weights=(25, 25, 1)):
    hinge = sum(torch.relu(1 - (z.var(0) + 1e-4).sqrt()).mean() for z in (x, y)) / 2
    covariance = sum(off_diagonal(torch.cov(z.T)).square().sum() for z in (x, y)) / x.shape[1]
    return weights[0] * functional.mse_loss(x, y) + weights[1] * hinge + weights[2] * covariance


def dense_simclr(x, y, temperature=0.2):
    z, n = torch.cat([x, y]), 2 * len(x)
    affinity = (functional.cosine_similarity(z[:, None], z[None], dim=-1) / temperature).exp()
    shares = [
        affinity[i, (i + len(x)) % n] / (affinity[i].sum() - affinity[i, i]) for i in range(n)
    ]
    return -torch.stack(shares).log().mean()


def dense_barlow_twins(x, y, redundancy=0.0051):
    x, y = (functional.batch_norm(z, None, None, training=True) for z in (x, y))
    c = x.T @ y / len(x)
    return (c.diagonal() - 1).square().sum() + redundancy * off_diagonal(c).square().sum()


def dense_dcl(x, y, temperature=0.1, sigma=None):
    batch, total = len(x), 0
    closeness = (functional.cosine_similarity(x, y).detach() / (sigma or 1)).exp()
    for anchors, partners in [(x, y), (y, x)]:
        for i, anchor in enumerate(anchors):
            others = torch.stack([z[j] for z in (x, y) for j in range(batch) if j != i])
            weight = 2 - closeness[i] / closeness.mean() if sigma else 1
            total -= weight * functional.cosine_similarity(anchor, partners[i], 0) / temperature
            total += (functional.cosine_similarity(anchor, others) / temperature).exp().sum().log()
    return total / (2 * batch)


def predictor(z):
    return z.sin() + z.roll(1, -1)


def dense_simsiam(x, y):
    cosines = (functional.cosine_similarity(predictor(p), z.detach()) for p, z in [(x, y), (y, x)])
    return -sum(cosines).mean() / 2


def dense_wmse(x, y, parts):
    def whitened(z):
        covariance = torch.cov(z.T) + 1e-5 * torch.eye(z.shape[1], dtype=z.dtype)
        white = (z - z.mean(0)) @ torch.linalg.cholesky(covariance).inverse().T
        torch.testing.assert_close(white.T.cov(), torch.eye(z.shape[1]).double(), atol=0.02, rtol=0)
        return functional.normalize(white)

    x, y = (torch.cat([whitened(part) for part in z.split(parts)]) for z in (x, y))
    return (x - y).square().sum(1).mean()


def dense_spectral_contrastive(x, y):
    products = x @ y.T
    return -2 * products.diagonal().mean() + off_diagonal(products).square().mean()


def over_pairs(loss, **settings):
    return lambda views: torch.stack([loss(*p, **settings) for p in combinations(views, 2)]).mean()


CASES = {
    "rqmin": (losses.rqmin, partial(dense_rqmin, gamma=0.3, shape=torch.log1p)),
    "rqmin-quadratic": (
        partial(losses.rqmin, penalty="quadratic"),
        partial(dense_rqmin, gamma=0.04),
    ),
    "rqmin-gamma": (
        partial(losses.rqmin, penalty="quadratic", gamma=2),
        partial(dense_rqmin, gamma=2),
    ),
    "vicreg": (losses.vicreg, over_pairs(dense_vicreg)),
    "vicreg-weights": (
        partial(losses.vicreg, invariance=3, variance=50, covariance=2),
        over_pairs(dense_vicreg, weights=(3, 50, 2)),
    ),
    "simclr": (losses.simclr, over_pairs(dense_simclr)),
    "simclr-warm": (
        partial(losses.simclr, temperature=0.5),
        over_pairs(dense_simclr, temperature=0.5),
    ),
    "dcl": (losses.dcl, over_pairs(dense_dcl)),
    "dclw": (losses.dclw, over_pairs(dense_dcl, sigma=0.5)),
    "dclw-settings": (
        partial(losses.dclw, temperature=0.3, sigma=0.2),
        over_pairs(dense_dcl, temperature=0.3, sigma=0.2),
    ),
    "simsiam": (lambda z: losses.simsiam(z, predictions=predictor(z)), over_pairs(dense_simsiam)),
    "spectral": (losses.spectral_contrastive, over_pairs(dense_spectral_contrastive)),
    "barlow": (losses.barlow_twins, over_pairs(dense_barlow_twins)),
    "barlow-strong": (
        partial(losses.barlow_twins, redundancy=1),
        over_pairs(dense_barlow_twins, redundancy=1),
    ),
}


def related_views(shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    draw = partial(torch.randn, generator=generator, dtype=dtype)
    return (draw(shape[1:]) * draw(shape[2]) + 0.5 * draw(shape) + draw(shape[2])).requires_grad_()


@pytest.mark.parametrize("shape", [(2, 24, 5), (2, 6, 40), (4, 9, 7), (3, 4, 30)], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_value_and_gradient_equal_the_dense_form(case, shape):
    views = related_views(shape)
    ours, dense = (loss(views) for loss in CASES[case])
    torch.testing.assert_close(ours, dense, rtol=1e-9, atol=1e-11)
    gradients = [torch.autograd.grad(value, views) for value in (ours, dense)]
    torch.testing.assert_close(*gradients, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize(
    ("shape", "sub_batch", "parts"),
    [((2, 24, 5), None, [12, 12]), ((4, 9, 5), None, [9]), ((3, 25, 3), 8, [9, 8, 8])],
)
def test_wmse_equals_its_dense_form(shape, sub_batch, parts):
    views = related_views(shape)
    values = losses.wmse(views, sub_batch=sub_batch), over_pairs(dense_wmse, parts=parts)(views)
    torch.testing.assert_close(*values, rtol=1e-9, atol=0)
    torch.testing.assert_close(*(torch.autograd.grad(value, views) for value in values))
    with pytest.raises(HarmonicsError, match="cannot whiten"):
        losses.wmse(views[:, : shape[2]])


def test_simclr_is_the_log_of_the_normalised_adjacency():
    """The paper's identity: with self-loops, the loss is −mean log (D⁻¹A) at the partners."""
    views, temperature = related_views((2, 12, 6)).detach(), 0.5
    unit = functional.normalize(views.flatten(0, 1)).numpy()
    adjacency = np.exp(unit @ unit.T / temperature)
    walk = np.linalg.inv(np.diag(adjacency.sum(1))) @ adjacency
    to_partner = walk[np.arange(24), (np.arange(24) + 12) % 24]
    # SimCLR leaves the self-loop out, which is the same walk given that it moves.
    expected = -np.log(to_partner / (1 - walk.diagonal())).mean()
    assert losses.simclr(views, temperature=temperature).item() == pytest.approx(expected, 1e-12)
    with_self = functional.cross_entropy(
        torch.from_numpy(unit @ unit.T / temperature), torch.arange(24).roll(12)
    )
    assert with_self.item() == pytest.approx(-np.log(to_partner).mean(), 1e-12)


@pytest.mark.parametrize("loss", EVERY_LOSS)
def test_float32_is_accurate_at_training_width(loss):
    views = related_views((2, 256, 64 if loss is losses.wmse else 2048))
    torch.testing.assert_close(loss(views.float()).double(), loss(views), rtol=1e-4, atol=0)


@pytest.mark.parametrize("loss", EVERY_LOSS)
def test_autocast_and_half_inputs_leave_the_arithmetic_in_float32(loss):
    views = related_views((2, 32, 16)).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        value = loss(views)
    assert value.dtype == torch.float32
    assert value == loss(views.float())


@pytest.mark.parametrize("loss", [loss for loss in EVERY_LOSS if loss is not losses.wmse])
def test_wide_outputs_never_build_a_square_matrix_of_their_width(loss):
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    views = related_views((2, 8, 300))
    with Watch():
        loss(views).backward()
    assert max(sizes) == views.numel()


@pytest.mark.parametrize("loss", EVERY_LOSS)
def test_order_of_images_and_views_does_not_matter(loss):
    views = related_views((3, 10, 6))
    torch.testing.assert_close(loss(views.flip(0).roll(3, 1)), loss(views))


@pytest.mark.parametrize("loss", EVERY_LOSS)
def test_constant_output_has_a_finite_gradient(loss):
    views = torch.ones(2, 8, 4, requires_grad=True)
    assert torch.autograd.grad(loss(views), views)[0].isfinite().all()


@pytest.mark.parametrize("shape", [(8, 4), (1, 8, 4), (2, 1, 4), (2, 8, 0)])
@pytest.mark.parametrize("loss", EVERY_LOSS)
def test_bad_shapes_are_refused(loss, shape):
    with pytest.raises(HarmonicsError, match=r"\(a, B, d\)"):
        loss(torch.zeros(shape))
