"""Whether a batch of images is unlike those that a classifier or a detector was fitted to."""

import math

from neural_harmonics.array_types import Matrix
from neural_harmonics.classify.novelty import UNUSUAL

# The least rise in the mean novelty that is worth a notice, and in its standard errors.
_LEAST_RISE, _ERRORS = 0.1, 2.5


def has_drifted(novelty: Matrix, references: int) -> bool:
    """A novelty is a rank among the `references`, so of like images it is uniform from 0 to 1.

    Either a small part of the batch is very unusual, or all of it is somewhat so.
    """
    spread = math.sqrt(1 / len(novelty) + 1 / references)
    usual = 1 - UNUSUAL
    has_strangers = (novelty > UNUSUAL).mean() > max(
        3 * usual + 2 / len(novelty), usual + 2 * _ERRORS * spread * math.sqrt(usual * UNUSUAL)
    )
    rise = novelty.mean() - 0.5
    return bool(has_strangers or rise > max(_LEAST_RISE, _ERRORS * spread / math.sqrt(12)))
