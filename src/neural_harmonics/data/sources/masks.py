"""Telling segmentation masks from images, by their names and their pixels together."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from neural_harmonics.data.formats.common import Pixels, ReadOptions, UnreadableError, Wanted
from neural_harmonics.data.formats.opening import opened
from neural_harmonics.data.sources.listing import Listing, stem_of
from neural_harmonics.data.sources.splits import words_of

_WORD = (
    "(?:ground[ _-]?)?truths?|masks?|gt|seg|segm|segmentations?|annotations?|annot|labels?|"
    "trimaps?|manual"
)
_MASK_WORD = re.compile(_WORD)
_ENDING = re.compile(rf"[ _.-]*(?:{_WORD})[ _.-]*\d*$", re.IGNORECASE)
_FILES_SAMPLED = 5
_SAMPLING = ReadOptions(stack="images", max_megapixels=40)
_FEW_VALUES, _NEARLY_ALL = 32, 0.9


def find_masks(listing: Listing, images: Sequence[str]) -> set[str]:
    """Pick out the masks. A name alone does not settle it, since a class may be called mask."""
    kinds: dict[str, list[str]] = defaultdict(list)
    for name in images:
        if _MASK_WORD.search(name.lower()) and (kind := _kind(name)):
            kinds[kind].append(name)
    if not kinds:
        return set()
    stems = set(map(stem_of, images))
    masks = {
        name
        for names in kinds.values()
        for name in names
        if (own := _ENDING.sub("", stem := stem_of(name))) != stem and own in stems
    }
    rest = [name for name in images if name not in masks]
    kinds = {kind: [name for name in names if name not in masks] for kind, names in kinds.items()}
    flat = {
        name for names in kinds.values() if names and _are_flat(listing, names) for name in names
    }
    # Drawings are flat too, and DATA may be the masks themselves.
    others = [name for name in rest if name not in flat]
    return masks | flat if flat and others and not _are_flat(listing, others) else masks


def _kind(name: str) -> str | None:
    """Return the word or the folder of a path that suggests masks, if there is one."""
    *folders, file = stem_of(name).split("/")
    for part in [*words_of(file), *reversed(folders)]:
        if any(map(_MASK_WORD.fullmatch, [*words_of(part), part.lower()])):
            return part
    return None


def _are_flat(listing: Listing, names: Sequence[str]) -> bool:
    votes = []
    for name in names[:: 1 + len(names) // _FILES_SAMPLED]:
        try:
            with opened(listing.stored(name), _SAMPLING, Wanted()) as images:
                votes.append(_is_flat(next(images.frames)))
        except UnreadableError:  # Whoever reads the images will name it.
            continue
    return 2 * sum(votes) > len(votes)


def _is_flat(pixels: Pixels) -> bool:
    """Whether an image has few values, large even areas or, after JPEG's blur, two extremes."""
    rows = pixels[:: 1 + len(pixels) // 64].astype(np.float32)
    margin = np.ptp(rows) / 8
    is_extreme = (rows <= rows.min() + margin) | (rows >= rows.max() - margin)
    is_even = np.diff(rows, axis=1, prepend=rows[:, :1]) == 0
    is_eight_bit = pixels.dtype == np.uint8
    return bool(
        len(np.unique(rows)) <= _FEW_VALUES
        or max(is_even.mean(), is_extreme.mean() * is_eight_bit) >= _NEARLY_ALL
    )
