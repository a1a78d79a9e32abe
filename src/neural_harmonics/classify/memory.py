"""What a classifier remembers of its images, so that next month's can be told from them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.array_types import Mask
from neural_harmonics.data.dataset import MOST_HASHED, hashes_of


class Memory(NamedTuple):
    """Neither array can give a name or a picture back.

    Attributes:
        listed: A hash of each id of the training set. It is empty if those were too many.
        taught: The digest of each image whose label it learned from.
    """

    listed: NDArray[np.uint64]
    taught: NDArray[np.int64]

    @classmethod
    def of(cls, ids: Sequence[str], digests: Iterable[int]) -> Self:
        listed = hashes_of(ids if len(ids) <= MOST_HASHED else [])
        return cls(np.sort(listed), np.array(sorted(digests), np.int64))

    def are_new(self, ids: Sequence[str]) -> Mask:
        return np.isin(hashes_of(ids), self.listed, invert=True) & bool(len(self.listed))
