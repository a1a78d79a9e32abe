"""Features as the smoothest directions of the augmentation graph, each scaled by its steadiness.

Otherwise a few directions in which views of one image differ decide which images are neighbours.
"""

import torch
from torch import Tensor

# The floor is a share of the mean variance. Lower floors cost accuracy when there are few labels.
# So does whitening the result: it gains half a point of kNN, and loses four at ten labels a class.
_FLOOR = 0.1
# These keep the Laplacian well conditioned, even if the views are all alike.
_LARGEST_SHARE, _LEAST_VARIANCE = 1e4, 1e-12
# With fewer images than features, their views choose the rest.
_WEIGHT_OF_VIEWS = 0.1
# The penalty of the regression on a teacher's features is this share of the mean variance.
_RIDGE = 0.3


class Moments:
    """Running sums over the summaries (n, d) of images, and of one view of each of the first.

    Attributes:
        with_targets: The sum of the products with a teacher's features, if there is a teacher.
    """

    def __init__(self) -> None:
        self.count, self.views, self._sums = 0, 0, list[Tensor]()
        self.with_targets: Tensor | None = None

    def add(self, of_images: Tensor, of_views: Tensor, targets: Tensor | None = None) -> None:
        if not self.count:
            width = of_images.shape[1]
            self._sums = [of_images.new_zeros(rows, width) for rows in (1, width, width)]
        total, squares, moves = self._sums
        total += of_images.sum(0)
        squares.addmm_(of_images.T, of_images)
        moves.addmm_((moved := of_views - of_images[: len(of_views)]).T, moved)
        if targets is not None:
            products = (of_images.T @ targets.to(of_images)).cpu()
            self.with_targets = products + (0 if self.with_targets is None else self.with_targets)
        self.count, self.views = self.count + len(of_images), self.views + len(of_views)

    def means(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the images' mean (1, d) and covariance, and the Laplacian in their basis."""
        total, squares, moves = (each.cpu() for each in self._sums)
        mean = total / self.count
        return mean, squares / self.count - mean.T @ mean, moves / self.views


def solve_levelling(
    moments: Moments, width: int, read: Tensor, floor: float | None = None, keeps_read: bool = True
) -> tuple[Tensor, Tensor]:
    """Return a matrix (d, width) from summaries to features, and one from those to `read`.

    This is a commute-time embedding, with a floor. The columns of `read` (d, k) are what the
    projector takes from the summaries. If it `keeps_read`, the features hold all of that. Otherwise
    they are free, and the second matrix is a least-squares fit that gets the mean right.
    """
    mean, covariance, laplacian = moments.means()
    if floor is None:
        # Few rows say little about the directions, so the floor rises until all are treated alike.
        floor = _FLOOR + (len(laplacian) / moments.views) ** 2
    root = torch.linalg.cholesky(_floored(laplacian, mean, floor))
    whitening = torch.linalg.solve_triangular(root.T, torch.eye(len(root)), upper=True)
    if moments.with_targets is not None:
        root = _with_teacher(whitening, mean, covariance, moments.with_targets / moments.count)
        whitening = torch.linalg.solve_triangular(root.T, torch.eye(len(root)), upper=True)
    spread = whitening.T @ (covariance + _WEIGHT_OF_VIEWS * laplacian) @ whitening
    read = root.T @ read
    basis = _widest_directions(spread, width, read if keeps_read else (mean @ whitening).T)
    # A probe scales each feature, which would spoil them if they were ordered by variance. So they
    # are turned to lie nearest to the first summaries.
    left, _, right = torch.linalg.svd(basis.T @ (whitening.T @ covariance[:, :width]))
    basis = basis @ (left @ right)
    return whitening @ basis, basis.T @ read


def _floored(laplacian: Tensor, mean: Tensor, floor: float) -> Tensor:
    variance = laplacian.diagonal().mean().clamp_min(_LEAST_VARIANCE)
    # The mean is played down too, or it would outweigh what is left.
    of_mean = mean.T @ mean / variance.clamp_min(mean.square().sum() / _LARGEST_SHARE)
    return laplacian / variance + of_mean + floor * torch.eye(len(laplacian))


def _with_teacher(whitening: Tensor, mean: Tensor, covariance: Tensor, products: Tensor) -> Tensor:
    """Return the Cholesky root that makes a similarity half levelled and half the teacher's.

    The teacher's is that of its features, as a ridge regression on the summaries predicts them.
    """
    second, identity = (covariance + mean.T @ mean).double(), torch.eye(len(covariance))
    ridge = _RIDGE * covariance.diagonal().mean().clamp_min(_LEAST_VARIANCE)
    regression = torch.linalg.solve(second + ridge * identity, products.double())
    metrics = [each @ each.T for each in (whitening.double(), regression)]
    levelled, taught = ((metric * second).sum().clamp_min(_LEAST_VARIANCE) for metric in metrics)
    metric = metrics[0] + levelled / taught * metrics[1]
    return torch.linalg.cholesky(torch.linalg.inv(metric)).float()


def _widest_directions(spread: Tensor, width: int, included: Tensor) -> Tensor:
    """Return an orthonormal basis for the columns of `included`, and then the most variance."""
    first = torch.linalg.svd(included, full_matrices=False).U[:, :width]
    rest = spread / spread.trace().clamp_min(_LEAST_VARIANCE)
    rest = rest - first @ (first.T @ rest)
    # The directions already taken get the eigenvalue −1, and so come last.
    rest = rest - (rest @ first + first) @ first.T
    return torch.cat([first, torch.linalg.eigh(rest).eigenvectors.flip(1)], 1)[:, :width]
