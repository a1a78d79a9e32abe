"""The images without a label, over which the labels are completed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np

from neural_harmonics.array_types import Floats
from neural_harmonics.classify.preparing import first_of_each
from neural_harmonics.data.dataset import sample
from neural_harmonics.data.sources.base import Source, Subset
from neural_harmonics.errors import HarmonicsError, counted
from neural_harmonics.features.features import Features
from neural_harmonics.logs import logger


class Seen(NamedTuple):
    """One image's digest, its features, and those before any levelling."""

    digest: int
    values: Floats
    plain: Floats


class Pooled(NamedTuple):
    """The same for the labelled images, and then for the unlabelled ones."""

    digests: list[int]
    values: Floats
    plain: Floats


@dataclass(frozen=True)
class Unlabelled:
    """Some `rows` of a source. `known` has the digests of the labelled images."""

    source: Source
    rows: list[int]
    known: frozenset[int]

    @classmethod
    def draw(cls, source: Source, most: int, seed: int, labelled: Sequence[Features]) -> Self:
        labels = source.labels()
        rows = [row for row in sample(source, most, seed).tolist() if not labels[row]]
        return cls(source, rows, frozenset(x for part in labelled for x in part.index.digests))

    def below(self, own: Features, seen: Mapping[str, Seen]) -> Pooled:
        """The rows of `own`, and then those of these images, made in its way."""
        ids = self.source.ids
        images = [(row, seen[ids[row]]) for row in self.rows if ids[row] in seen]
        if rest := [row for row in self.rows if ids[row] not in seen]:
            try:
                found = own.extractor.extract(Subset.of_rows(self.source, rest))
            except HarmonicsError as error:  # The labelled images make a classifier without them.
                logger.warning(f"{counted(len(rest), 'image')} with no label went unused. {error}")
            else:
                each = map(Seen, found.index.digests, found.values, found.plain)
                images += zip((rest[row] for row in found.index.rows), each, strict=True)
        images.sort(key=itemgetter(0))
        places = first_of_each((image.digest for _, image in images), self.known)
        if not places:
            return Pooled([*own.index.digests], own.values, own.plain)
        digests, values, plain = zip(*(images[place][1] for place in places), strict=True)
        return Pooled(
            [*own.index.digests, *digests],
            np.vstack([own.values, *values]),
            np.vstack([own.plain, *plain]),
        )
