"""The adaptations that would have been chosen without some of the labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.array_types import Floats, Indices, Mask


@dataclass(frozen=True)
class Alternatives:
    """What an adapted encoder keeps, so that no label is scored on a choice that it swayed.

    Attributes:
        matrices: Shape (alternatives, summaries, features). Each levels the same summaries.
        digests: Those of the labelled images without whose fold the choice would have differed.
        choices: For each of those, the index of the matrix that would have been chosen.
        taps: The maps that the summaries hold.
        is_levelled: Whether the encoder's own backbone is one more levelling of those summaries.
            Otherwise it is the network that gives them.
    """

    matrices: Floats
    digests: NDArray[np.int64]
    choices: Indices
    taps: Indices
    is_levelled: Mask

    def choices_for(self, digests: Sequence[int]) -> Indices:
        """The alternative to score each image on, or −1 for the encoder as it is."""
        known = dict(zip(self.digests.tolist(), self.choices.tolist(), strict=True))
        return np.array([known.get(digest, -1) for digest in digests])
