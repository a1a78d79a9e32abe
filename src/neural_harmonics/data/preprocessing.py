"""How pixels become a network's input. It is measured once and stored with the encoder."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.data.cache import CachedImages, ImageCache
from neural_harmonics.data.decoding import DecodeSpec, Ranges
from neural_harmonics.data.formats.common import EIGHT_BIT, Pixels, ReadOptions
from neural_harmonics.data.resizing import EvalTransform, Fit, whole_fit
from neural_harmonics.data.streaming import StreamedPixels
from neural_harmonics.errors import HarmonicsError

_VALUES_AT_ONCE = 2**23
_SMALLEST_STD = 1e-6
# 8 tells 8 bits from 12, and 12 from 16. A deep image may be very dark: 50 still tells 1 from 255.
_MOST_RATIO, _MOST_RATIO_WHEN_DEEP = 8, 50
# Filters and added noise take 8-bit values a little past 255, once they are in a wider type.
_MOST_AS_8_BIT = 320


@dataclass(frozen=True)
class Preprocessing:
    """Each channel is scaled from [low, high] to [0, 1], then standardised by `mean` and `std`.

    Augmentation happens between the two steps.

    Attributes:
        ranges: The values that training saw in each depth. Where there are several, decoding
            first scales each to [0, 1].
        transform: Only for a published model that was not trained further.
        scales_each: Only for such a model, while no data has settled its scale for deep images.
        is_fit_given: Only for such a model: the user chose `fit`, so it is never replaced.
    """

    size: int
    fit: Fit
    reading: ReadOptions
    ranges: Ranges
    low: list[float]
    high: list[float]
    mean: list[float]
    std: list[float]
    transform: EvalTransform | None = None
    scales_each: bool = False
    is_fit_given: bool = False

    @classmethod
    def measure(cls, images: CachedImages, size: int) -> Self:
        pixels, spec = images.pixels, images.spec
        rows_at_once = max(1, _VALUES_AT_ONCE // (spec.size**2 * spec.channels))
        low, high = _extremes(pixels, rows_at_once)
        count = min(len(pixels), max(256, rows_at_once))
        rows = np.sort(np.random.default_rng(0).choice(len(pixels), count, replace=False))
        sample, (mean, std) = pixels[rows], np.zeros((2, spec.channels))
        for band in range(spec.channels):
            values = sample[..., band]
            if (values := values[np.isfinite(values)]).size:
                scaled = (values.astype(np.float64) - low[band]) / (high[band] - low[band])
                mean[band], std[band] = scaled.mean(), scaled.std()
        std = np.where(std > _SMALLEST_STD, std, 1.0)
        ranges = {depth: [*span] for depth, span in (spec.ranges or images.index.ranges).items()}
        statistics = low.tolist(), high.tolist(), mean.tolist(), std.tolist()
        return cls(size, spec.fit, spec.reading, ranges, *statistics, spec.transform)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        transform = EvalTransform(**stored["transform"]) if stored.get("transform") else None
        return cls(
            **{**stored, "reading": ReadOptions(**stored["reading"]), "transform": transform}
        )

    def to_json(self) -> dict[str, object]:
        return {name: value for name, value in asdict(self).items() if value not in (None, False)}

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def constant_bands(self) -> list[int]:
        """Counted from 1. No band in [0, 1] has a deviation of 1, so that marks them."""
        return [band for band, std in enumerate(self.std, 1) if std == 1]

    @property
    def crops_unasked(self) -> bool:
        """Whether part of an image is lost only because a published model's makers drop it."""
        if not self.transform or self.is_fit_given:
            return False
        return self.fit == "crop" or self.transform.crop_pct < 1

    def with_fit(self, fit: Fit) -> Self:
        """The makers' filter stays, and their margin goes."""
        transform = self.transform and replace(self.transform, crop_pct=1.0)
        return replace(self, fit=fit, transform=transform)

    def whole_for(self, images: ImageCache) -> Self:
        return self.with_fit(whole_fit(images.scan_headers(self.reading).headers))

    def decoding_as(self, other: "Preprocessing") -> Self:
        """Take what a classifier may do otherwise than its encoder: how files become squares."""
        names = ("reading", "fit", "transform", "is_fit_given")
        return replace(self, **{name: getattr(other, name) for name in names})

    def decode_spec(self) -> DecodeSpec:
        """What to decode new images to."""
        ranges = self.ranges if len(self.ranges) > 1 else {}
        shape = self.size, self.channels, self.fit
        return DecodeSpec(*shape, self.reading, ranges, self.transform, self.scales_each)

    def require_scale(self, found: Ranges, name: str) -> None:
        """Refuse values on another scale, such as 0–1 for 0–255: they would embed as blanks."""
        for depth, (smallest, largest) in {} if self.scales_each else found.items():
            if depth == EIGHT_BIT and depth in self.ranges:
                continue
            if len(self.ranges) > 1:
                known, (lowest, highest) = depth, self.ranges[depth]
                typical = max(-lowest, highest)
            else:
                low, high = np.array(self.low), np.array(self.high)
                known, lowest, highest = next(iter(self.ranges)), low.min(), high.max()
                typical = (np.abs(low + self.mean * (high - low)) + self.std * (high - low)).max()
            peak, known_peak = max(-smallest, largest), max(-lowest, highest)
            least = typical / (
                _MOST_RATIO if EIGHT_BIT in (depth, known) else _MOST_RATIO_WHEN_DEEP
            )
            is_near = not peak or least < peak < _MOST_RATIO * known_peak
            # 8 bits have a scale of their own, which a wider type has only if it keeps within them.
            is_other_depth = EIGHT_BIT in (depth, known) and max(peak, known_peak) > _MOST_AS_8_BIT
            if is_other_depth or not is_near:
                raise HarmonicsError(
                    f"{name} has {depth} values from {smallest:g} to {largest:g}, and the encoder "
                    f"was trained on {known} values from {lowest:g} to {highest:g}. Rescale the "
                    "images to that range, or give images of that depth."
                )


def _extremes(
    pixels: Pixels | StreamedPixels, rows_at_once: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    channels = pixels.shape[3]
    if pixels.dtype == np.uint8:
        return np.zeros(channels), np.full(channels, 255.0)
    low, high = np.full(channels, np.inf), np.full(channels, -np.inf)
    for start in range(0, len(pixels), rows_at_once):
        part = pixels[start : start + rows_at_once].reshape(-1, channels)
        present = np.isfinite(part)
        low = np.minimum(low, part.min(0, where=present, initial=np.inf))
        high = np.maximum(high, part.max(0, where=present, initial=-np.inf))
    if channels == 3:
        # Red, green and blue share a scale, or colours would shift. Other bands need not.
        low, high = np.full(3, low.min()), np.full(3, high.max())
    low = np.where(np.isfinite(low), low, 0)
    return low, np.where(high > low, high, low + 1)
