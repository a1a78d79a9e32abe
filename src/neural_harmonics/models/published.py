"""A published model as an encoder, and how it takes images that its makers never meant it for."""

from dataclasses import replace
from itertools import cycle, islice

import torch
from torch import nn

from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import are_compatible
from neural_harmonics.data.formats.common import EIGHT_BIT, ReadOptions
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.resizing import IMAGE_SIZES, Fit, require_worth_enlarging
from neural_harmonics.data.scan import require_few_skipped
from neural_harmonics.data.sources.base import Source
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.logs import logger, timed
from neural_harmonics.models.backbones.base import BackboneConfig
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.image_processor import Unrepeatable
from neural_harmonics.models.pretrained import published_weights, with_channels


class PublishedEncoder(Encoder):
    """A published model, prepared as its makers say. They say it only for 8-bit pictures."""

    def __init__(
        self,
        source: str,
        backbone: nn.Module,
        config: BackboneConfig,
        width: int,
        preprocessing: Preprocessing,
        unrepeatable: Unrepeatable | None,
    ) -> None:
        super().__init__(backbone, config, [width], preprocessing)
        self.origin, self.precision, self._is_settled = source, "bfloat16", False
        self._unrepeatable = unrepeatable
        self.eval()

    @property
    def is_published(self) -> bool:
        return True

    def for_images(self, source: Source) -> Encoder:
        """Each deep image is scaled by its own range, and more bands get more filters."""
        if self._is_settled:
            return self
        if self._has_makers_fit and self._unrepeatable:
            raise HarmonicsError(
                f"The makers of {self.name} {self._unrepeatable}. To use it all the same, choose "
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
            replace(known, low=low, high=high, mean=mean, std=std, scales_each=is_deep)
        )

    def settled_on(self, source: Source) -> Encoder:
        """Deep values are scaled by their range in `source`, and unusual bands by their spread."""
        if self._is_settled:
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
        return not (self._is_settled or self.preprocessing.is_fit_given)

    def _survey(self, cache: ImageCache) -> tuple[int, bool]:
        """The number of channels that these images need, and whether any is not of 8 bits."""
        known = self.preprocessing
        headers = cache.scan_headers(known.reading)
        require_few_skipped(cache.source, headers.unreadable)
        require_worth_enlarging(known.size, headers.side)
        has_own_bands = are_compatible(headers.channels, known.channels)
        is_deep = any(header.depth != EIGHT_BIT for header, _ in headers.headers)
        return known.channels if has_own_bands else headers.channels, is_deep

    def _for(self, preprocessing: Preprocessing) -> Encoder:
        other = self.with_preprocessing(preprocessing)
        other._is_settled = True
        if preprocessing.channels != self.preprocessing.channels:
            with torch.random.fork_rng(devices=[]):
                config, backbone = with_channels(
                    self.backbone_config, self.backbone, preprocessing.size, preprocessing.channels
                )
            other.backbone_config = config
            other.backbone = other.with_backbone(backbone.eval(), config).backbone
        return other


def open_published(name: str, image_size: int | None, fit: Fit | None) -> PublishedEncoder:
    if image_size is not None:
        require(image_size in IMAGE_SIZES, "image_size", image_size, str(IMAGE_SIZES))
    # Building draws initial weights, which must not move the caller's random state.
    with torch.random.fork_rng(devices=[]), timed(f"Opening {name}"):
        weights = published_weights(name)
        own_size, own_fit, way = weights.resizing()
        transform, unrepeatable = (None, way) if isinstance(way, Unrepeatable) else (way, None)
        size, channels = image_size or own_size, len(weights.mean)
        config, backbone, width = weights.measured(size, channels)
        scale = [0.0] * channels, [255.0] * channels, [*weights.mean], [*weights.std]
        preprocessing = Preprocessing(
            size, own_fit, ReadOptions(), {EIGHT_BIT: [0, 255]}, *scale, transform
        )
        if fit:
            preprocessing = replace(preprocessing.with_fit(fit), is_fit_given=True)
        return PublishedEncoder(name, backbone, config, width, preprocessing, unrepeatable)
