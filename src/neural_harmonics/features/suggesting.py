"""From the features of some files to those of them that are most worth labelling."""

from collections.abc import Mapping, Set
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from neural_harmonics.array_types import Indices, Mask
from neural_harmonics.classify.head import Head
from neural_harmonics.classify.learners import Pool
from neural_harmonics.classify.suggesting import doubts_of, herd, herd_novel
from neural_harmonics.data.labels.table import RANDOM
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.logs import logger

if TYPE_CHECKING:
    from neural_harmonics.features.features import Features

_FEWEST_TO_HERD = 3


class Suggestions(NamedTuple):
    """The chosen files' ids, their rows among the features, and how they were chosen."""

    ids: list[str]
    images: list[int]
    reasons: list[str]


def suggest_among(
    features: "Features",
    candidates: Mapping[str, str | None],
    listed: Set[str],
    count: int,
    random: bool,
    seed: int,
    earlier: Head | None = None,
) -> Suggestions:
    """`candidates` maps ids to any label. Those that are `listed` have been offered already.

    Images that are novel to the `earlier` classifier come first.
    """
    files = [features.source.ids[row] for row in features.index.rows]
    is_candidate, is_listed = (np.array([i in ids for i in files]) for ids in (candidates, listed))
    images = _distinct(features, is_candidate, is_listed)
    if (is_listed := is_listed[images]).all():
        raise HarmonicsError("The labels list every distinct image that was read. None is left.")
    if random or len(images) < _FEWEST_TO_HERD:
        order = np.random.default_rng([seed, len(listed)]).permutation(np.flatnonzero(~is_listed))
        chosen, reasons = order[:count], [RANDOM] * count
    else:
        values = features.values[images]
        doubts = doubts_of(values, [candidates[files[image]] for image in images], seed)
        pool, known, novel = Pool(values), np.flatnonzero(is_listed), images[:0]
        if earlier:
            is_novel = earlier.are_novel([files[image] for image in images], features.plain[images])
            novel = herd_novel(pool, known, count, is_novel)
        chosen = np.append(novel, herd(pool, np.append(known, novel), count - len(novel), doubts))
        reasons = ["novel"] * len(novel) + ["typical" if doubts is None else "doubtful"] * count
    if len(chosen) < count:
        logger.warning(f"Only {len(chosen):,} images are left that are not near copies of others.")
    rows = images[chosen].tolist()
    return Suggestions([files[image] for image in rows], rows, reasons[: len(rows)])


def _distinct(features: "Features", is_candidate: Mask, is_listed: Mask) -> Indices:
    """The first image of each file, since a label is a file's, and of copies a listed one."""
    firsts = np.unique(features.index.rows, return_index=True)[1]
    firsts = firsts[is_candidate[firsts]]
    firsts = firsts[np.argsort(~is_listed[firsts], kind="stable")]
    digests = np.asarray(features.index.digests)[firsts]
    return np.sort(firsts[np.unique(digests, return_index=True)[1]])
