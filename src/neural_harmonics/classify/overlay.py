"""Laying one thumbnail over another, to measure how much their detail differs.

The second of a pair is turned or mirrored, then stretched and shifted along each axis by the
method of Lucas and Kanade. Such a warp is separable, so every step is a product of small matrices.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from neural_harmonics.array_types import (
    Floats,
    Indices,
    Mask,
    Stacked,
    as_float32,
    slices,
    unit_rows,
)
from neural_harmonics.data.decoding import LUMA
from neural_harmonics.threads import in_threads

# The gap between two unrelated images.
UNRELATED = 1.0

# Each view of an image has this many samples along a side, and this blur in pixels.
_COLOUR, _COARSE, _FINE = (8, 2.0), (16, 1.5), (24, 0.85)
# Detail is what a blur of this many samples removes. Its contrast is evened out over the second.
_DETAIL, _WINDOW = 2.0, 1.5
# Detail with less than this share of an image's mean energy counts for less.
_FAINTEST = 0.1
# A pair is dropped if more than this share of its detail differs after the first or second step.
_MOST_LEFT = 0.6, 0.35
_LEAST_TO_TURN, _MOST_WARP, _RIDGE = 0.5, 0.13, 1e-3
# Beyond these, two images show different things, whatever else the set holds.
_MOST_TINT, _MOST_GAIN = 0.25, 2.0
_WEIGHT_OF_TINT = 0.1
# An image is degraded from this much of a crop, ratio of sharpness, or share that has turned white.
_LEAST_WARP, _SHARPER, _WHITER, _WHITE = 0.008, 1.25, 0.02, 0.985
# An image is faint if its detail is less than this share of the set's contrast.
_FAINT, _SAME_HUE = 0.025, 0.015
_POSITIONS, _AT_ONCE = 1024, 256


class Differences(NamedTuple):
    """How the images of some pairs differ.

    Attributes:
        pairs: Shape (P, 2), rows of the thumbnails.
        gaps: The geometric mean of the worst local difference and the mean one. It runs from 0,
            for equal images, to about `UNRELATED`.
        unevenness: The first of those over the second. Noise gives about 3.
        is_degraded: One is a crop of the other, is blurrier or is more burnt out.
        is_faint: Both have one hue, and so little detail that JPEG changes much of it.
        is_other: The two differ in colour or contrast as no copies do.
    """

    pairs: Indices
    gaps: Floats
    unevenness: Floats
    is_degraded: Mask
    is_faint: Mask
    is_other: Mask


class Overlay:
    """Compares pairs of `thumbnails`, which have the shape (N, C, S, S).

    Attributes:
        grey: Shape (N, S, S), in the precision of the thumbnails.
    """

    def __init__(self, thumbnails: NDArray[Any] | Stacked) -> None:
        count, bands, side, _ = thumbnails.shape
        # JPEG keeps the luma, and blurs the colours.
        weights = LUMA if bands == 3 else np.full(bands, 1 / bands, np.float32)
        self._thumbnails, self.grey = thumbnails, np.empty((count, side, side), thumbnails.dtype)
        self._coarse = np.empty((count, _COARSE[0], _COARSE[0]), np.float32)
        self._whole = _places(np.zeros((1, 2, 2), np.float32), side, *_COARSE)[0]
        self._hues = np.empty((count, bands), np.float32)
        strengths, roughness, self._white = np.empty((3, count), np.float32)

        def describe(part: slice) -> None:
            images = as_float32(thumbnails[part])
            grey = np.einsum("nchw,c->nhw", images, weights)
            self._hues[part] = unit_rows(images.mean((2, 3)))
            coarse = _sampled(grey, self._whole, _COARSE[1])
            self.grey[part], self._coarse[part] = grey, _detail(coarse)
            strengths[part] = (coarse - _blurred(coarse, _DETAIL)).std((1, 2))
            roughness[part] = (grey - _blurred(grey, 1.0)).std((1, 2))
            self._white[part] = (grey > _WHITE).mean((1, 2))

        in_threads(describe, slices(count, _AT_ONCE))
        self._has_detail = _mean_products(self._coarse, self._coarse) > 0.5
        self._is_faint = strengths < _FAINT * as_float32(self.grey[:, ::4, ::4]).std()
        self._sharpness = roughness / (strengths + 1e-9)

    def differences(self, pairs: Indices) -> Differences:
        gaps, unevenness = np.full((2, len(pairs)), UNRELATED, np.float32)
        is_other, (softer, sharper) = np.ones(len(pairs), bool), np.sort(self._sharpness[pairs]).T
        is_degraded = (sharper > _SHARPER * softer) | (np.ptp(self._white[pairs], 1) > _WHITER)
        has_one_hue = np.ptp(self._hues[pairs], 1).max(1) < _SAME_HUE
        is_faint = self._is_faint[pairs].all(1) & has_one_hue

        def compare(part: slice) -> None:
            rows, turns, warps = self._roughly_aligned(pairs[part])
            if not len(rows := rows + part.start):
                return
            first, second = self._both(pairs[rows], turns)
            warps = _aligned(first, second, warps, *_FINE)[0]
            overall, worst = _unexplained(first, second, warps)
            is_degraded[rows] |= _is_crop(warps) & (turns == 0)
            first, second = (as_float32(self._thumbnails[column]) for column in pairs[rows].T)
            tints, gains = _changes_of_colour(first, _turned(second, turns), warps)
            gaps[rows] = np.sqrt(overall * worst) + _WEIGHT_OF_TINT * tints**2
            unevenness[rows] = worst / (overall + 1e-9)
            is_other[rows] = (tints > _MOST_TINT) | (gains > _MOST_GAIN)

        in_threads(compare, slices(len(pairs), _AT_ONCE))
        return Differences(pairs, gaps, unevenness, is_degraded, is_faint, is_other)

    def _roughly_aligned(self, pairs: Indices) -> tuple[Indices, Indices, Floats]:
        """Return the rows of the pairs whose coarse detail agrees, with their turns and warps."""
        rows, turns, warps = self._first_guesses(pairs)
        if not len(rows):
            return rows, turns, warps
        warps, left = _aligned(*self._both(pairs[rows], turns), warps, *_COARSE)
        order = left.argsort()
        best = order[np.unique(rows[order], return_index=True)[1]]
        best = best[left[best] < _MOST_LEFT[1]]
        return rows[best], turns[best], warps[best]

    def _both(self, pairs: Indices, turns: Indices) -> tuple[Floats, Floats]:
        first, second = (as_float32(self.grey[column]) for column in pairs.T)
        return first, _turned(second, turns)

    def _first_guesses(self, pairs: Indices) -> tuple[Indices, Indices, Floats]:
        """Return the pairs that are worth aligning, as they are or turned, with turns and warps."""
        first, second = self._coarse[pairs[:, 0]], self._coarse[pairs[:, 1]]
        likeness = np.stack([_mean_products(first, _turn(second, turn)) for turn in range(8)])
        # A crop can make a nearly symmetric image look turned, so each is also tried as it is.
        best = likeness.argmax(0)
        again = np.flatnonzero((best > 0) & (likeness.max(0) > _LEAST_TO_TURN))
        rows = np.append(np.arange(len(pairs)), again)
        turns = np.append(np.zeros(len(pairs), np.intp), best[again])
        warps, left = _step(first[rows], _turned(second[rows], turns), self._whole)
        # A blank image would be explained as any other with its contrast taken away.
        has_detail = self._has_detail[pairs[rows]].all(1)
        kept = has_detail & (left < _MOST_LEFT[0])
        return rows[kept], turns[kept], warps[kept].clip(-_MOST_WARP, _MOST_WARP)


def _is_crop(warps: Floats) -> Mask:
    """Whether one image is larger, and holds all of the other."""
    stretches = warps[:, 0] * np.sign(warps[:, 0].sum(1, keepdims=True))
    return (stretches.max(1) > _LEAST_WARP) & (np.abs(warps[:, 1]) < stretches + _LEAST_WARP).all(1)


def _aligned(
    first: Floats, second: Floats, warps: Floats, count: int, blur: float
) -> tuple[Floats, Floats]:
    """Improve `warps`, and return them with the share of the detail that would still differ."""
    first, second, places = _overlap(first, second, warps, count, blur)
    change, left = _step(_detail(first), _detail(second), places)
    return (warps + change).clip(-_MOST_WARP, _MOST_WARP), left


def _step(first: Floats, second: Floats, places: Floats) -> tuple[Floats, Floats]:
    """One step of Gauss–Newton. A warp is two stretches and two shifts, with the shape (2, 2)."""
    total, curvature = first + second, _curvature(first.shape[-1])
    # Stretching also blurs, and the curvatures take that up.
    planes = np.stack([*_motions(total, places), curvature @ total, total @ curvature], 1)
    change, rest = _regressed(first - second, planes)
    return change[:, :4].reshape(-1, 2, 2), _mean_products(rest, rest) / np.float32(2)


def _unexplained(first: Floats, second: Floats, warps: Floats) -> tuple[Floats, Floats]:
    """Measure what no change of tone or sharpness explains, over all and where it is worst."""
    first, second, places = _overlap(first, second, warps, *_FINE)
    first, second = _standardised(first), _standardised(second)
    mean, curvature = (first + second) / 2, _curvature(_FINE[0])
    blurs = [curvature @ mean, mean @ curvature]
    blurs += [curvature @ blurs[0], blurs[1] @ curvature, blurs[0] @ curvature]
    tones = [mean, square := mean * mean, square * mean]
    planes = np.stack([first - second, *tones, *blurs, *_motions(mean, places)], 1)
    planes -= _blurred(planes, _DETAIL)
    # With even contrast, one strong edge that two images share cannot decide.
    energy = planes[:, 1] ** 2 + planes[:, 0] ** 2 / 4
    around = _blurred(energy, _WINDOW)
    around += _FAINTEST * around.mean((1, 2), keepdims=True) + 1e-8
    planes /= np.sqrt(around)[:, None]
    rest = _regressed(planes[:, 0], planes[:, 1:])[1]
    rest *= rest / 2
    overall = rest.mean((1, 2)) / ((energy / around).mean((1, 2)) + 1e-8)
    worst = _blurred(rest, _WINDOW).max((1, 2))
    return overall, worst


def _changes_of_colour(first: Floats, second: Floats, warps: Floats) -> tuple[Floats, Floats]:
    """The largest local change of colour that no common tone explains, and that of contrast."""
    first, second, _ = _overlap(first, second, warps, *_COLOUR)
    low, high = np.sort([each.std((1, 2, 3)) for each in (first, second)], 0)
    first, second = _standardised(first), _standardised(second)
    mean = (first + second) / 2
    tones = np.stack([np.ones_like(mean), mean, square := mean * mean, square * mean], 1)
    tints = _regressed(first - second, tones)[1].std(1).max((1, 2))
    return tints, high / (low + 1e-9)


def _overlap(
    first: Floats, second: Floats, warps: Floats, count: int, blur: float
) -> tuple[Floats, Floats, Floats]:
    """Sample the part that both images show, and say where. Each is moved half the way."""
    places, moves = _places(warps, first.shape[-1], count, blur)
    return _sampled(first, places - moves, blur), _sampled(second, places + moves, blur), places


def _places(warps: Floats, side: int, count: int, blur: float) -> tuple[Floats, Floats]:
    """Shapes (pairs, 2, count): rows and columns, from −1 to 1, and how far the warp moves them."""
    stretch, shift = warps[:, 0, :, None], warps[:, 1, :, None]
    edge = 1 - 2 * (blur + 1) / side  # Any nearer the border, a kernel would be cut short.
    low = np.maximum((shift - edge) / (1 - stretch), (-shift - edge) / (1 + stretch))
    high = np.minimum((edge + shift) / (1 - stretch), (edge - shift) / (1 + stretch))
    places = low + (high - low) * np.linspace(0, 1, count, dtype=np.float32)
    return places, stretch * places + shift


def _sampled(images: Floats, places: Floats, blur: float) -> Floats:
    nearest = ((places + 1) * (_POSITIONS / 2) + 0.5).astype(np.intp)
    kernels = _kernels(images.shape[-1], blur, is_fine=True).take(nearest, 0, mode="clip")
    kernels = kernels[:, :, None] if images.ndim == 4 else kernels
    return kernels[:, 0] @ images @ kernels[:, 1].mT


def _motions(images: Floats, places: Floats) -> list[Floats]:
    """How the images change with each number of a warp."""
    slopes, spacing = _slopes(images.shape[-1]), places[..., 1:2, None] - places[..., :1, None]
    down, across = slopes @ images / spacing[:, 0], images @ slopes.T / spacing[:, 1]
    return [down * places[:, 0, :, None], across * places[:, 1, None], down, across]


def _regressed(targets: Floats, planes: Floats) -> tuple[Floats, Floats]:
    """Fit each target as a sum of its own planes. Return their weights, and what is left."""
    flat = planes.reshape(*planes.shape[:2], -1)
    gram = np.vecdot(flat[:, :, None], flat[:, None])  # BLAS is slower with so few planes.
    gram += np.eye(flat.shape[1], dtype=np.float32) * (_RIDGE * gram + 1e-6)
    weights = np.linalg.solve(gram, flat @ targets.reshape(len(flat), -1, 1))
    return weights[..., 0], targets - (weights.mT @ flat).reshape(targets.shape)


def _turned(images: Floats, turns: Indices) -> Floats:
    """Turn each image in place."""
    for turn in np.unique(turns[turns > 0]):
        images[turns == turn] = _turn(images[turns == turn], turn)
    return images


def _turn(images: Floats, turn: int) -> Floats:
    """One of the eight ways to turn or mirror a square. The first leaves it as it is."""
    flipped = images[..., :: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]
    return flipped.mT if turn & 4 else flipped


def _detail(images: Floats) -> Floats:
    return _standardised(images - _blurred(images, _DETAIL))


def _standardised(images: Floats) -> Floats:
    flat = images.reshape(len(images), -1)
    flat = flat - flat.mean(1, keepdims=True)
    flat /= np.sqrt(np.vecdot(flat, flat) / flat.shape[1])[:, None] + 1e-6
    return flat.reshape(images.shape)


def _mean_products(first: Floats, second: Floats) -> Floats:
    return np.einsum("nij,nij->n", first, second) / first[0].size


def _blurred(images: Floats, blur: float) -> Floats:
    kernels = _kernels(images.shape[-1], blur, is_fine=False)
    return kernels @ (images.reshape(-1, len(kernels)) @ kernels.T).reshape(images.shape)


@cache
def _kernels(side: int, blur: float, is_fine: bool) -> Floats:
    """A Gaussian over a row of pixels, for each pixel or else for each of many finer positions."""
    centres = np.linspace(-0.5, side - 0.5, _POSITIONS + 1) if is_fine else np.arange(side)
    weights = np.exp(-0.5 * ((np.arange(side) - centres[:, None]) / blur) ** 2)
    weights[weights < 1e-6] = 0  # Subnormal numbers would make every product slow.
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


@cache
def _slopes(count: int) -> Floats:
    """Plain differences understate the slopes of fine detail, and the steps would overshoot."""
    places = np.arange(count)
    return CubicSpline(places, np.eye(count), bc_type="natural")(places, 1).astype(np.float32)


@cache
def _curvature(count: int) -> Floats:
    differences = np.diff(np.eye(count, dtype=np.float32), axis=0)
    return differences.T @ differences
