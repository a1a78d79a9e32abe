"""Near copies: images that were saved again, resized, brightened, lightly cropped or mirrored.

Features and coarse pixels propose pairs, and each pair is then compared in its pixels. Two images
are copies if they differ far less than either does from its other neighbours. So forms from one
template, which are all alike, must be more alike still.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd
from xxhash import xxh3_64_intdigest

from neural_harmonics.array_types import Floats, Indices, Mask, Stacked, as_float32, slices
from neural_harmonics.classify.overlay import UNRELATED, Differences, Overlay
from neural_harmonics.data.resizing import SMALLEST_THUMBNAIL
from neural_harmonics.spectral.graphs import joined_sets
from neural_harmonics.spectral.neighbours import NeighbourIndex

Table = NDArray[Any] | Stacked

# How many neighbours each search proposes.
_BY_PATTERN, _BY_TURNED_PATTERN, _BY_FEATURES = 6, 2, 3
_FREQUENCIES, _COMPONENTS, _ROWS_FOR_AXES, _MOST_SEARCHES = 10, 48, 4000, 3
# A copy's gap is at most this share of the usual one, which is that to the third nearest image.
_SHARE, _USUAL, _USUAL_IF_ALONE = 0.1, 3, 0.3
# The share is larger where something explains a difference.
_IF_DEGRADED = 0.38
# Beyond this usual gap, two images may differ by this much on average, if faint or else.
_UNLIKE, _MOST_IF_LONE = 0.8, (0.35, 0.05)
# A gap this small needs nothing to be judged against.
_NEGLIGIBLE = 3e-4
# Saving a detailed image again leaves less than this.
_RESAVED = 1.5e-3
# A difference that is more uneven than this is not mere noise.
_NOISE = 5
# Crowds are sought at each of these gaps, and all else must be this many times as far.
_LEVELS, _APART = 0.1 / 2 ** np.arange(7), 3.3
# A crowd may be a template from the first share of all images, and is the set's look at the second.
_LARGE_CROWD, _WHOLE_SET = 0.03, 0.75


def near_copy_sets(features: Table, thumbnails: Table) -> Indices:
    """Give each image a number, which only its copies share."""
    return joined_sets(len(features), near_copy_pairs(features, thumbnails))


def near_copy_pairs(features: Table, thumbnails: Table) -> Indices:
    """Return pairs of rows that are copies, shape (pairs, 2). Thumbnails are (N, C, S, S).

    Not every pair within a set of copies is listed, but `joined_sets` of the pairs gives the sets.
    """
    count = len(thumbnails)
    digests = np.array([xxh3_64_intdigest(each.tobytes()) for each in thumbnails], np.uint64)
    _, rows, equals = np.unique(digests, return_index=True, return_inverse=True)
    found = np.column_stack([rows[equals], np.arange(count)])
    found, rows = found[found[:, 0] != found[:, 1]], np.sort(rows)
    if len(rows) < 2 or thumbnails.shape[-1] < SMALLEST_THUMBNAIL:
        return found
    overlay, sets = Overlay(thumbnails), np.arange(count)
    signatures = _signatures(features, overlay.grey, rows)
    links = overlay.differences(_proposed(signatures, rows, rows))
    for search in range(1, _MOST_SEARCHES + 1):
        links = _closest(links, sets)
        is_near = _stands_out(links, sets) | _is_in_a_crowd(links, sets, rows)
        found = np.vstack([found, links.pairs[is_near & ~links.is_other]])
        # Many copies are all of each other's neighbours. One then stands for them, and looks again.
        sets = joined_sets(count, found)
        _, firsts, sizes = np.unique(sets[rows], return_index=True, return_counts=True)
        rows, crowded = np.sort(rows[firsts]), rows[firsts[sizes >= _USUAL]]
        if len(rows) < 2 or not len(crowded) or search == _MOST_SEARCHES:
            break
        more = overlay.differences(_proposed(signatures, rows, crowded))
        links = Differences._make(np.r_[old, new] for old, new in zip(links, more, strict=True))
    return found


def _closest(links: Differences, sets: Indices) -> Differences:
    """Keep the closest pair between each two sets, in the order of their gaps."""
    order = links.gaps.argsort(kind="stable")
    low, high = np.sort(sets[links.pairs[order]]).T
    firsts = np.sort(np.unique(low * len(sets) + high, return_index=True)[1])
    kept = order[firsts[low[firsts] != high[firsts]]]
    return Differences._make(column[kept] for column in links)


def _stands_out(links: Differences, sets: Indices) -> Mask:
    """Whether each gap is small beside the usual gaps of both its ends. They come in order."""
    ends = sets[links.pairs]
    order = ends.ravel().argsort(kind="stable")
    listed = ends.ravel()[order]
    ranks = np.arange(len(order)) - np.searchsorted(listed, listed)
    is_usual = ranks == _USUAL - 1
    usual = np.full(len(sets), _USUAL_IF_ALONE)
    usual[listed[is_usual]] = links.gaps[order[is_usual] // 2].clip(max=UNRELATED)
    # A blurred copy is also near its original's look-alikes, so only its best match is excused.
    is_best = np.bincount(order[ranks == 0] // 2, minlength=len(ends)) == 2
    # So is one that differs only as JPEG would, though other exposures of the scene lie near it.
    is_resaved = (links.gaps < _RESAVED) & (links.unevenness < _NOISE)
    is_excused = is_best & (links.is_degraded | is_resaved)
    shares, usual = np.where(is_excused, _IF_DEGRADED, _SHARE), usual[ends].min(1)
    # An uneven difference may be a word or a spot, so it must be smaller still.
    is_near = links.gaps < usual * shares * _NOISE / links.unevenness.clip(_NOISE)
    is_negligible = (links.gaps < _NEGLIGIBLE) & (links.unevenness < _NOISE)
    # Where nothing else is like the two, a caption or the noise of JPEG does not tell them apart.
    mean_gaps = links.gaps / np.sqrt(links.unevenness.clip(1))
    is_lone = (usual > _UNLIKE) & (mean_gaps < np.where(links.is_faint, *_MOST_IF_LONE))
    return is_near | is_negligible | is_lone


def _is_in_a_crowd(links: Differences, sets: Indices, rows: Indices) -> Mask:
    """Whether each pair is in a group that differs far less within itself than from all else."""
    ends, is_inside = sets[links.pairs], np.zeros(len(links.gaps), bool)
    for level in _LEVELS:
        is_short = (links.gaps < level) & ~links.is_other
        crowds = joined_sets(len(sets), ends[is_short])
        first, second = crowds[ends].T
        sizes = np.bincount(crowds[sets[rows]], minlength=len(sets))
        votes = np.sign(_NOISE - links.unevenness[is_short])
        is_noise = np.bincount(first[is_short], votes, len(sets)) > 0
        most = len(rows) * np.where(is_noise, _WHOLE_SET, _LARGE_CROWD)
        are_copies = (sizes > _USUAL) & (sizes < most)
        are_copies[crowds[ends[(first != second) & (links.gaps < _APART * level)]]] = False
        is_inside |= is_short & are_copies[first]
    return is_inside


def _proposed(signatures: list[tuple[Floats, int]], rows: Indices, askers: Indices) -> Indices:
    """Pair each of `askers` with its neighbours among `rows`, which include it."""
    indices = ((NeighbourIndex(x[rows], len(askers)), x[askers], n) for x, n in signatures)
    nearest = np.hstack([index.nearest(x, min(n + 1, len(rows)))[1] for index, x, n in indices])
    pairs = np.sort(np.column_stack([askers.repeat(nearest.shape[1]), rows[nearest].ravel()]))
    # As one number, a pair sorts many times as fast.
    size = rows.max() + 1
    return np.column_stack(
        np.divmod(np.unique(pairs[pairs[:, 0] != pairs[:, 1]] @ [size, 1]), size)
    )


def _signatures(features: Table, grey: Floats, rows: Indices) -> list[tuple[Floats, int]]:
    """Three short descriptions of each image, each with the number of neighbours to seek."""
    places = (np.arange(grey.shape[-1]) + 0.5) * np.pi / grey.shape[-1]
    # A crop moves the middle least, so the window favours it.
    waves = np.cos(np.arange(_FREQUENCIES)[:, None] * places) * np.sin(places) ** 2
    waves = waves.astype(np.float32)
    parts = slices(len(grey), _ROWS_FOR_AXES)
    spectra = np.vstack([waves @ as_float32(grey[part]) @ waves.T for part in parts])
    of_blank = np.outer(waves.sum(1), waves.sum(1))
    spectra -= spectra[:, :1, :1] * of_blank / of_blank[0, 0]
    patterns = normalize(spectra.reshape(len(grey), -1))
    sizes = np.abs(patterns).reshape(spectra.shape)
    return [
        (_whitened(patterns, rows, 0.5), _BY_PATTERN),
        (_whitened((sizes + sizes.mT).reshape(len(grey), -1), rows, 0.4), _BY_TURNED_PATTERN),
        (_whitened(features, rows, 0.3), _BY_FEATURES),
    ]


def _whitened(points: Table, rows: Indices, power: float) -> Floats:
    """Play down what the whole set shares, such as a template, so that the rest is compared."""
    sample = points[rows[:: 1 + len(rows) // _ROWS_FOR_AXES]].astype(np.float32)
    centre = sample.mean(0)
    # With as many components as images, whitening would put them all equally far apart.
    count = min(_COMPONENTS, points.shape[1], max(1, len(sample) // 2))
    _, sizes, axes = randomized_svd(sample - centre, count, n_iter=2, random_state=0)
    axes = axes.T / (sizes + 1e-3 * sizes[0] + 1e-12) ** (2 * power)
    places = np.vstack([points[part] @ axes for part in slices(len(points), _ROWS_FOR_AXES)])
    return normalize(places - centre @ axes)
