"""Near copies: images that were saved again, resized, lightly cropped or mirrored.

Features and coarse pixels propose pairs. One image of a pair is then laid over the other, by the
method of Lucas and Kanade, and they are copies if their fine detail agrees. Images that are merely
alike, as two tiles of forest are, share their colour and texture but not that detail.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.preprocessing import normalize
from torch import Tensor
from torch.nn import functional

from neural_harmonics.array_types import Indices, slices
from neural_harmonics.data.decoding import LUMA
from neural_harmonics.spectral.neighbours import NeighbourIndex

_CANDIDATES = 4
# The middle of an image, which a light crop leaves in both.
_COMPARED = 0.75
# The side of each stage, its steps, and the correlation that a pair needs to go on.
_STAGES = ((8, 0, 0.3), (12, 3, 0.4), (20, 3, 0.5), (32, 4, 0.6))
_LEAST_AGREEMENT, _FAINTEST = 0.65, 0.1
_MOST_WARP, _MOST_TINT = 0.3, 0.1
_AT_ONCE = 1024


def near_copy_pairs(thumbnails: NDArray[Any], rows: Indices, by_features: Indices) -> Indices:
    """Find the near copies among the thumbnails at `rows`, as pairs of positions in `rows`.

    `by_features` lists each image's neighbours in feature space, also as positions in `rows`.
    """
    bands = thumbnails.shape[1]
    # JPEG keeps the luma, and blurs the colours.
    weights = torch.tensor(LUMA) if bands == 3 else torch.full([bands], 1 / bands)
    coarse = torch.empty(len(rows), bands, 8, 8)
    grey = torch.empty(len(rows), 1, *thumbnails.shape[2:])
    for part in slices(len(rows), _AT_ONCE):
        images = torch.from_numpy(thumbnails[rows[part]]).float()
        coarse[part] = functional.adaptive_avg_pool2d(images, 8)
        grey[part, 0] = torch.einsum("nchw,c->nhw", images, weights)
    nearest = np.hstack([by_features[:, :_CANDIDATES], _alike_in_pixels(coarse)])
    pairs = np.column_stack([np.arange(len(nearest)).repeat(nearest.shape[1]), nearest.ravel()])
    pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)
    colours = coarse.mean((2, 3)).numpy()
    pairs = pairs[np.abs(colours[pairs[:, 0]] - colours[pairs[:, 1]]).max(1) < _MOST_TINT]
    found = [_agreement(grey, some) for some in torch.from_numpy(pairs).split(_AT_ONCE)]
    return pairs[torch.cat(found).numpy() > _LEAST_AGREEMENT]


def _alike_in_pixels(coarse: Tensor) -> Indices:
    """Find each image's neighbours by a signature that mirroring does not change."""
    patterns = coarse - coarse.mean((2, 3), keepdim=True)
    left, right = patterns[..., :4], patterns.flip(3)[..., :4]
    signatures = normalize(torch.cat([left + right, (left - right).abs()], 1).flatten(1).numpy())
    return NeighbourIndex(signatures).nearest(signatures, min(_CANDIDATES + 1, len(coarse)))[1]


def _agreement(grey: Tensor, pairs: Tensor) -> Tensor:
    """Correlate the fine detail of each pair, as it is and mirrored, and return the better.

    The stages run from coarse to fine, so most pairs are dropped while that is still cheap.
    """
    if not len(pairs):
        return torch.zeros(0)
    first, second = grey[pairs[:, 0]], grey[pairs[:, 1]]
    first, second = first.repeat(2, 1, 1, 1), torch.cat([second, second.flip(3)])
    alive, warps = torch.arange(len(first)), torch.zeros(len(first), 4)
    best = torch.zeros(len(first))
    for side, steps, least in _STAGES:
        side = min(side, grey.shape[-1])
        fixed, moving = (functional.adaptive_avg_pool2d(x[alive], side) for x in (first, second))
        template = _sampled(fixed, torch.zeros_like(warps))
        warps = _aligned(template, moving, warps, steps)
        laid = _sampled(moving, warps)
        goes_on = _correlation(template, laid) > least
        if not goes_on.any():
            return best[: len(pairs)]
        alive, warps, template, laid = (x[goes_on] for x in (alive, warps, template, laid))
    best[alive] = _correlation(_detail(template), _detail(laid))
    return best.view(2, -1).amax(0)


def _aligned(template: Tensor, moving: Tensor, warps: Tensor, steps: int) -> Tensor:
    """Improve `warps`, a stretch and a shift along each axis, by Gauss–Newton steps."""
    if not steps:
        return warps
    target, places = _unit(template), _places(template.shape[-1])
    down, across = torch.gradient(target, spacing=float(places[1] - places[0]), dim=(2, 3))
    slopes = torch.cat([across * places, down * places[:, None], across, down], 1).flatten(2)
    solver = torch.linalg.inv(slopes @ slopes.mT + 1e-3 * torch.eye(4)) @ slopes
    for _ in range(steps):
        error = (target - _unit(_sampled(moving, warps))).flatten(1)
        warps = (warps + (solver @ error[..., None])[..., 0]).clamp(-_MOST_WARP, _MOST_WARP)
    return warps


def _sampled(images: Tensor, warps: Tensor) -> Tensor:
    places = _places(round(_COMPARED * images.shape[-1]))
    x, y = ((1 + warps[:, axis, None]) * places + warps[:, axis + 2, None] for axis in (0, 1))
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), -1)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


def _places(count: int) -> Tensor:
    return _COMPARED * (2 * torch.arange(count) + 1 - count) / count


def _detail(images: Tensor) -> Tensor:
    """Keep the fine detail and even out its contrast, so that one strong edge cannot decide."""
    fine = images - _blurred(images, 7)
    energy = _blurred(fine.square(), 5)
    return fine / (energy + _FAINTEST * energy.mean((2, 3), keepdim=True) + 1e-12).sqrt()


def _blurred(images: Tensor, side: int) -> Tensor:
    return functional.avg_pool2d(functional.pad(images, [side // 2] * 4, "replicate"), side, 1)


def _unit(images: Tensor) -> Tensor:
    centred = images - images.mean((2, 3), keepdim=True)
    return centred / centred.norm(dim=(2, 3), keepdim=True).clamp(1e-3)


def _correlation(first: Tensor, second: Tensor) -> Tensor:
    return (_unit(first) * _unit(second)).sum((1, 2, 3))
