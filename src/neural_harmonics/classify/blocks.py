"""Which tiles are held out together. Neighbours look alike, so one must not test another."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from neural_harmonics.classify.splits import Labels

# A tile's scene, top and left. An image that is not a tile has None.
Place = tuple[str, int, int] | None

_FEWEST_SCENES, _FEWEST_BLOCKS = 5, 10
_MOST_BLOCKS_ACROSS = 64


class Blocks(NamedTuple):
    """Each tile's block, and the side of a block in pixels."""

    names: list[Hashable | None]
    side: int


def has_enough_scenes(scenes: Sequence[str | None], strata: Labels) -> bool:
    return _can_be_held_out(scenes, strata, _FEWEST_SCENES)


def largest_blocks(places: Sequence[Place], strata: Labels) -> Blocks | None:
    """Cut the labelled part of each scene into the largest squares that can be held out.

    Returns None if those would be narrower than two tiles.
    """
    corners: dict[str, list[tuple[int, int]]] = {}
    for scene, top, left in filter(None, places):
        corners.setdefault(scene, []).append((top, left))
    steps = [np.diff(np.unique(axis)) for each in corners.values() for axis in np.transpose(each)]
    if not len(gaps := np.concatenate([[], *steps])):
        return None
    # An id does not give the tile's size, but the commonest step between corners does.
    sizes, counts = np.unique(gaps, return_counts=True)
    tile, origins = int(sizes[counts.argmax()]), {s: np.min(c, 0) for s, c in corners.items()}
    tiles_across = max(int(step.sum()) for step in steps) // tile + 1
    widths = {-(-tiles_across // across) for across in range(2, _MOST_BLOCKS_ACROSS)} - {1}
    for side in sorted((tile * width for width in widths), reverse=True):
        names: list[Hashable | None] = [
            place and (place[0], *(place[1:] - origins[place[0]]) // side) for place in places
        ]
        if _can_be_held_out(names, strata, _FEWEST_BLOCKS):
            return Blocks(names, side)
    return None


def _can_be_held_out(parts: Sequence[Hashable | None], strata: Labels, fewest: int) -> bool:
    """Whether there are enough parts, and most classes can still be learned and tested."""
    pairs = {pair for pair in zip(parts, strata.tolist(), strict=True) if pair[0]}
    counts = np.bincount([stratum for _, stratum in pairs], minlength=1)
    return len({part for part, _ in pairs}) >= fewest and bool(np.median(counts) >= 2)
