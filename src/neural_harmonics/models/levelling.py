"""A last, linear stage that plays down the directions in which views of one image differ."""

import torch
from torch import Tensor, nn

# As a share of the mean variance. Lower floors cost accuracy when there are few labels.
_FLOOR = 0.3
# These keep the matrix invertible, even if the views are all alike.
_LARGEST_SHARE, _LEAST_VARIANCE = 1e4, 1e-12


class Leveller(nn.Module):
    """Without it, a few unsteady directions decide which images are neighbours.

    It is measured from the data and not learned, and starts by changing nothing.
    """

    matrix: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.eye(width))

    def forward(self, features: Tensor) -> Tensor:
        return features @ self.matrix

    @torch.no_grad()
    def change(self, matrix: Tensor, reader: nn.Linear) -> None:
        """`reader` is the layer after this one. It is corrected, so its outputs stay the same."""
        undo = torch.linalg.solve(matrix.cpu().double(), self.matrix.cpu().double())
        reader.weight.copy_(reader.weight.cpu().double() @ undo.T)
        self.matrix.copy_(matrix)


def levelling_matrix(features: Tensor, of_views: Tensor) -> Tensor:
    """The inverse root of the augmentation graph's Laplacian, in the basis of the features.

    That is the commute-time embedding, with a floor. Both arguments have shape (n, d).
    """
    count, width = features.shape
    features, of_views = features.cpu().double(), of_views.cpu().double()
    laplacian, mean = torch.cov((of_views - features).T), features.mean(0)
    # The mean is played down too, or it would outweigh what is left.
    variances, directions = torch.linalg.eigh(laplacian + mean.outer(mean))
    shares = variances / laplacian.diagonal().mean().clamp_min(_LEAST_VARIANCE)
    # Few rows say little about the directions, so the floor rises until all are treated alike.
    gains = (shares.clamp(0, _LARGEST_SHARE) + _FLOOR + (width / count) ** 2).rsqrt()
    return directions * (gains / gains.mean()) @ directions.T
