"""A published model as an encoder, and how it takes images that its makers never meant it for."""

from abc import abstractmethod
from dataclasses import replace
from enum import StrEnum
from itertools import cycle, islice
from typing import Self

from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import are_compatible
from neural_harmonics.data.formats.common import EIGHT_BIT
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.resizing import require_worth_enlarging
from neural_harmonics.data.scan import require_few_skipped
from neural_harmonics.data.sources.base import Source
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.logs import logger
from neural_harmonics.models.base import BaseEncoder


class Unrepeatable(StrEnum):
    """What a model's makers do to an image, and we cannot."""

    NOT_SQUARE = "do not make its images square, as is done here"
    OTHER = "pad or resize its images in a way that cannot be repeated here"


class Published(BaseEncoder):
    """A published model, prepared as its makers say. They say it only for 8-bit pictures.

    Attributes:
        is_for_new_work: It also makes the summaries that adapting needs, at almost no cost.
    """

    unrepeatable: Unrepeatable | None = None
    is_settled = is_for_new_work = False

    @property
    def is_published(self) -> bool:
        return True

    def for_images(self, source: Source) -> Self:
        """Each deep image is scaled by its own range, and more bands get more filters."""
        if self.is_settled:
            return self
        if self._has_makers_fit and self.unrepeatable:
            raise HarmonicsError(
                f"The makers of {self.name} {self.unrepeatable}. To use it all the same, choose "
                "--fit stretch, crop or pad."
            )
        channels, is_deep = self._survey(ImageCache(source, is_streaming=True))
        if is_deep:
            logger.warning(
                f"{self.name} is made for 8-bit pictures, so each deeper image is scaled by its "
                "own range. To keep their brightness, use a run from fit or adapt, which has one "
                "scale for all."
            )
        known = self.preprocessing
        if self.reading.tile and known.crops_unasked:  # It would leave gaps between the tiles.
            known = known.with_fit("stretch")
        low, high, mean, std = (
            [*islice(cycle(values), channels)]
            for values in (known.low, known.high, known.mean, known.std)
        )
        return self._for(
            replace(known, low=low, high=high, mean=mean, std=std, scales_each=is_deep), False
        )

    def settled_on(self, source: Source) -> Self:
        """Deep values are scaled by their range in `source`, and unusual bands by their spread."""
        if self.is_settled:
            return self
        known, cache = self.preprocessing, ImageCache(source, is_streaming=True)
        channels, is_deep = self._survey(cache)
        known = known.whole_for(cache) if self._has_makers_fit else known
        if channels == known.channels and not is_deep:
            return self._for(known)
        images = cache.decode_on_one_scale(replace(known.decode_spec(), channels=channels))
        require_few_skipped(source, images.index.skipped)
        measured = Preprocessing.measure(images, known.size)
        spans = [f"{depth} from {x:g} to {y:g}" for depth, (x, y) in measured.ranges.items()]
        logger.info(f"The scale is that of {source.name}: {' and '.join(spans)}.")
        if channels == known.channels:
            measured = replace(measured, mean=known.mean, std=known.std)
        return self._for(measured.decoding_as(known))

    @property
    def _has_makers_fit(self) -> bool:
        return not (self.is_settled or self.preprocessing.is_fit_given)

    def _survey(self, cache: ImageCache) -> tuple[int, bool]:
        """The number of channels that these images need, and whether any is not of 8 bits."""
        known = self.preprocessing
        headers = cache.scan_headers(known.reading)
        require_few_skipped(cache.source, headers.unreadable)
        require_worth_enlarging(known.size, headers.side)
        has_own_bands = are_compatible(headers.channels, known.channels)
        is_deep = any(header.depth != EIGHT_BIT for header, _ in headers.headers)
        return known.channels if has_own_bands else headers.channels, is_deep

    def _for(self, preprocessing: Preprocessing, is_for_new_work: bool = True) -> Self:
        is_alike = preprocessing.channels == self.preprocessing.channels
        other = (self.with_preprocessing if is_alike else self.with_bands)(preprocessing)
        other.is_settled, other.is_for_new_work = True, is_for_new_work
        return other

    @abstractmethod
    def with_bands(self, preprocessing: Preprocessing) -> Self:
        """A copy whose first layer takes another number of channels."""

    @abstractmethod
    def useful_taps(self) -> list[int]:
        """The maps that an adaptation would read."""

    def taps(self) -> list[int]:
        return self.useful_taps() if self.is_for_new_work else []
