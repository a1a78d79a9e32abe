"""The features of some images, and what can be asked of them without a classifier."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from neural_harmonics.array_types import Floats
from neural_harmonics.classify.layer import scaling
from neural_harmonics.data.dataset import MOST_IMAGES, sample
from neural_harmonics.data.fingerprint import Fingerprint
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.opening import open_contents
from neural_harmonics.data.scan import scan_pixels
from neural_harmonics.data.sources.base import Source, Texts, labels_if_readable
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.errors import HarmonicsError, counted, require
from neural_harmonics.features.likeness import likeness
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger, silenced

if TYPE_CHECKING:
    from neural_harmonics.features.auditing import Audit
    from neural_harmonics.features.extraction import FeatureExtractor


class Match(NamedTuple):
    """An image that `Features.search` found.

    Attributes:
        id: The image's id.
        similarity: The cosine between the standardised features, which is 1 for a copy.
        label: The image's label, if it has one.
    """

    id: str
    similarity: float
    label: str | None


@dataclass(frozen=True, eq=False, repr=False)
class Features:
    """The features of some images, as `Encoder.features` returns them.

    NumPy and scikit-learn take it as the array of its `values`, which are those of `embed`. If a
    published model's makers crop each image for those, then `suggest`, `audit` and `search` first
    embed the whole images, as their commands do.

    Attributes:
        values: A float32 array with a row for each of `ids`.
    """

    values: Floats
    source: Source
    index: ImageIndex
    extractor: "FeatureExtractor"
    # The features before any levelling, which would make all images but its own look unusual.
    plain: Floats
    made_thumbnails: Floats | None = None
    beside: Mapping[str, Floats] = field(default_factory=dict)
    # These three are set where `source` is all of a data set.
    contents: Contents | None = None
    has_given_labels: bool = False
    whole_extractor: "Callable[[], FeatureExtractor] | None" = None

    @cached_property
    def ids(self) -> list[str]:
        """Each image's path or row, with `#frame` or `@top,left` where a file holds several."""
        return list(self.index.ids(self.source))

    @cached_property
    def labels(self) -> list[str | None]:
        """Each image's label as text, or None where it has none."""
        return self._for_each_image(labels_if_readable(self.source))

    @property
    def fingerprint(self) -> Fingerprint:
        """How the features were made. Only those with the same `digest` can be compared."""
        return self.extractor.runtime.fingerprint

    def suggest(self, count: int, *, random: bool = False, seed: int = 0) -> list[str]:
        """Choose the images that are most worth labelling, and return their ids, best first.

        The first are typical of the different kinds of image. If the data set was given some
        labels, the next are chosen where a classifier is in doubt. None is from a test split.

        Args:
            count: How many images to choose.
            random: Draw them at random. They teach less, but narrow the score's interval.
            seed: Fixes any random draw, and the sample of 5,000 that is taken of a larger set.
        """
        from neural_harmonics.features.suggesting import suggest_among

        require(count >= 1, "count", count, "1 or more")
        source = self.contents.for_training() if self.contents else self.source
        known = source.labels() if self.has_given_labels else [None] * len(source.ids)
        listed = [row for row, label in enumerate(known) if label]
        rows = sample(source, max(MOST_IMAGES, count), seed, listed)
        candidates = {source.ids[row]: known[row] for row in rows}
        offered = {source.ids[row] for row in listed}
        return suggest_among(self._whole, candidates, offered, count, random, seed).ids

    def audit(self) -> "Audit":
        """Find near copies, outliers and labels that look wrong."""
        from neural_harmonics.features.auditing import Audit

        splits = self.contents.row_splits() if self.contents else [""] * len(self.source.ids)
        return Audit.of(self._whole, self._for_each_image([split or None for split in splits]))

    def search(self, like: PathLike | NDArray[Any], count: int = 10) -> list[Match]:
        """List the images that are most like one image, the most similar first.

        Args:
            like: An image file, or else one of `ids`, or an array (H, W) or (H, W, C).
            count: How many to list.
        """
        require(count >= 1, "count", count, "1 or more")
        whole = self._whole
        cosines = likeness(whole.values, whole._query(like), scaling(whole.values))
        return [
            Match(self.ids[row], min(1.0, float(cosines[row])), self.labels[row])
            for row in np.argsort(-cosines, kind="stable")[:count].tolist()
        ]

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype, copy=copy)

    def __repr__(self) -> str:
        width = self.values.shape[1]
        return (
            f"<Features of width {width:,} for {counted(len(self), 'image')} of {self.source.name}>"
        )

    # What follows is for the rest of this package, and is no part of the public surface.

    @cached_property
    def thumbnails(self) -> Floats:
        """Unless they were asked for with the features, the images are decoded again."""
        if self.made_thumbnails is not None:
            return self.made_thumbnails
        images, parts = scan_pixels(self.source, self.extractor.spec, ImageIndex(), "Reading"), []
        while batch := list(islice(images, self.extractor.runtime.batch_size)):
            parts.append(self.extractor.thumbnails(np.stack(batch)))
        if sum(map(len, parts)) != len(self):
            raise HarmonicsError(f"{self.source.name} has changed. Compute its features again.")
        return np.concatenate(parts)

    @cached_property
    def _whole(self) -> "Features":
        extractor = self.whole_extractor() if self.whole_extractor else self.extractor
        if extractor.runtime.preprocessing == self.extractor.runtime.preprocessing:
            return self
        logger.info("Embedding the images again, this time whole.")
        with silenced():  # The notices have been given.
            found = extractor.extract(self.source)
        if found.index.rows != self.index.rows:
            raise HarmonicsError(f"{self.source.name} has changed. Compute its features again.")
        return replace(found, contents=self.contents, has_given_labels=self.has_given_labels)

    def _for_each_image(self, of_files: Texts) -> list[str | None]:
        return [of_files[row] for row in self.index.rows]

    def _query(self, like: PathLike | NDArray[Any]) -> Floats:
        name = os.fspath(like) if isinstance(like, str | os.PathLike) else None
        if name is not None and not Path(name).expanduser().is_file():
            require_id(name, self.source)
            if name not in self.ids:
                raise HarmonicsError(f"{name} was skipped or has several frames. Name one with #0.")
            return self.values[[self.ids.index(name)]]
        given = np.asarray(like)[None] if name is None else [Path(name).expanduser()]
        query = self.extractor.extract(open_contents(given).whole(), must_line_up=True).values
        require(len(query) == 1, "like", name, "a file of one image")
        return query


def require_id(name: str, source: Source) -> None:
    if {name, name.rpartition("#")[0]}.isdisjoint(source.ids):
        raise HarmonicsError(f"{name} is neither a file nor an id like {source.ids[0]}.")
