"""Telling segmentation masks from images, by their names and their pixels together."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from neural_harmonics.data.formats.common import Pixels, ReadOptions, UnreadableError, Wanted
from neural_harmonics.data.formats.opening import opened
from neural_harmonics.data.sources.listing import IMAGE_SUFFIXES, Listing, stem_of, suffix_of
from neural_harmonics.data.sources.splits import words_of

_WORD = (
    "(?:ground[ _-]?)?truths?|masks?|gt|seg|segm|segmentations?|annotations?|annot|labels?|"
    "trimaps?|manual"
)
_MASK_WORD = re.compile(_WORD)
_MASK_ENDING = re.compile(rf"[ _.-]*(?:{_WORD})[ _.-]*")
_ENDING = re.compile(r"([ _.-]*[a-z][^/]*?)\d*")
_FILES_SAMPLED = 5
_SAMPLING = ReadOptions(stack="images", max_megapixels=40)
_FEW_VALUES, _NEARLY_ALL, _MOST = 32, 0.9, 0.75
# An ending that does not name a mask must be on this share of the files.
_LEAST_SHARE = 0.1

_Test = Callable[[Pixels], bool]


def find_masks(listing: Listing, images: Sequence[str], are_bands: bool = False) -> set[str]:
    """Pick out the masks. A name alone does not settle it, since p0_label.jpg may be a photograph.

    If the files `are_bands`, only an ending such as _mask is suspected.
    """
    masks, judged = set[str](), set[str]()
    for ending, partners in _companions(images).items():
        if _MASK_ENDING.fullmatch(ending):
            masks |= _passing(listing, [*partners], _is_flat)
            judged |= partners.keys()
        elif not are_bands and len(partners) >= _LEAST_SHARE * len(images):
            # Another view of a thing may be nearly blank, but not under the very same stem.
            test = _is_flat if ending in IMAGE_SUFFIXES else _is_map
            are_maps = {*_votes(listing, [*partners], test)} == {True}
            if are_maps and {*_votes(listing, [*partners.values()], test)} == {False}:
                masks |= partners.keys()
    kinds: dict[str, list[str]] = defaultdict(list)
    for name in images:
        is_open = name not in masks and name not in judged
        if is_open and _MASK_WORD.search(name.lower()) and (kind := _kind(name)):
            kinds[kind].append(name)
    flat = {name for names in kinds.values() if _are_flat(listing, names) for name in names}
    if not flat:
        return masks
    # Drawings are flat too, and DATA may be the masks themselves.
    others = [name for name in images if name not in masks and name not in flat]
    return masks | flat if others and not _are_flat(listing, others) else masks


def _companions(images: Sequence[str]) -> dict[str, dict[str, str]]:
    """Return, for each ending, the files whose stems are those of other files with it added.

    If two files have one stem, their suffixes are their endings.
    """
    found: dict[str, dict[str, str]] = defaultdict(dict)
    # In sorted order, a stem comes after every stem that it starts with.
    shorter: list[tuple[str, str]] = []
    for stem, name in sorted((name.rpartition(".")[0] or name, name) for name in images):
        while shorter and not stem.startswith(shorter[-1][0]):
            shorter.pop()
        for start, partner in reversed(shorter):
            if start == stem:
                found[suffix_of(name)][name], found[suffix_of(partner)][partner] = partner, name
            elif end := _ENDING.fullmatch(stem[len(start) :].lower()):
                found[end[1]][name] = partner
                break
        shorter.append((stem, name))
    return found


def _kind(name: str) -> str | None:
    """Return the word or the folder of a path that suggests masks, if there is one."""
    *folders, file = stem_of(name).split("/")
    for part in [*words_of(file), *reversed(folders)]:
        if any(map(_MASK_WORD.fullmatch, [*words_of(part), part.lower()])):
            return part
    return None


def _passing(listing: Listing, names: Sequence[str], test: _Test) -> set[str]:
    """Return the files that pass a test. A sample speaks for all, unless it is divided."""
    if len(votes := {*_votes(listing, names, test)}) < 2:
        return set() if False in votes else set(names)
    return {name for name in names if all(_votes(listing, [name], test))}


def _are_flat(listing: Listing, names: Sequence[str]) -> bool:
    votes = [*_votes(listing, names, _is_flat)]
    return 2 * sum(votes) > len(votes)


def _votes(listing: Listing, names: Sequence[str], test: _Test) -> Iterator[bool]:
    for name in names[:: 1 + len(names) // _FILES_SAMPLED]:
        try:
            with opened(listing.stored(name), _SAMPLING, Wanted()) as images:
                pixels = next(images.frames)
        except UnreadableError:  # Whoever reads the images will name it.
            continue
        yield test(pixels[:: 1 + len(pixels) // 64])


def _is_map(rows: Pixels) -> bool:
    """Whether an image is made of even areas, and not just of an even background."""
    values, counts = np.unique(rows, return_counts=True)
    is_inside = (rows[:, 1:] != values[counts.argmax()]).any(-1)
    is_even = (rows[:, 1:] == rows[:, :-1]).all(-1)
    return bool(is_even[is_inside].sum() >= _MOST * is_inside.sum())


def _is_flat(pixels: Pixels) -> bool:
    """Whether an image has few values, large even areas or, after JPEG's blur, two extremes."""
    rows = pixels.astype(np.float32)
    margin = np.ptp(rows) / 8
    is_extreme = (rows <= rows.min() + margin) | (rows >= rows.max() - margin)
    is_even = np.diff(rows, axis=1, prepend=rows[:, :1]) == 0
    is_eight_bit = pixels.dtype == np.uint8
    return bool(
        len(np.unique(rows)) <= _FEW_VALUES
        or max(is_even.mean(), is_extreme.mean() * is_eight_bit) >= _NEARLY_ALL
        or _is_map(pixels)
    )
