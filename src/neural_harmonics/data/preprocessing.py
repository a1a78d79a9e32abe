"""How pixels become a network's input. It is measured once and stored with the encoder."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from neural_harmonics.data.decoding import Fit, Layout, Pixels
from neural_harmonics.errors import HarmonicsError

_VALUES_SAMPLED = 2**23
_SMALLEST_STD = 1e-6


@dataclass(frozen=True)
class Preprocessing:
    """Each channel is scaled from [low, high] to [0, 1], then standardised by `mean` and `std`.

    Augmentation happens between the two steps.
    """

    size: int
    fit: Fit
    eight_bit: bool
    low: list[float]
    high: list[float]
    mean: list[float]
    std: list[float]

    @classmethod
    def measure(cls, pixels: Pixels, size: int, fit: Fit) -> Self:
        channels = pixels.shape[3]
        eight_bit = pixels.dtype == np.uint8
        if eight_bit:
            low, high = np.zeros(channels), np.full(channels, 255.0)
        else:
            # Red, green and blue share a scale, or colours would shift. Other bands need not.
            axes = None if channels == 3 else (0, 1, 2)
            low = np.broadcast_to(pixels.min(axes), channels).astype(np.float64)
            high = np.broadcast_to(pixels.max(axes), channels).astype(np.float64)
            high = np.where(high > low, high, low + 1)
        count = min(len(pixels), max(256, _VALUES_SAMPLED // pixels[0].size))
        rows = np.random.default_rng(0).choice(len(pixels), count, replace=False)
        sample = pixels[np.sort(rows)].reshape(-1, channels)
        mean = (np.array([band.mean(dtype=np.float64) for band in sample.T]) - low) / (high - low)
        std = np.array([band.std(dtype=np.float64) for band in sample.T]) / (high - low)
        std = np.where(std > _SMALLEST_STD, std, 1.0)
        return cls(size, fit, eight_bit, low.tolist(), high.tolist(), mean.tolist(), std.tolist())

    @property
    def layout(self) -> Layout:
        return Layout(self.size, len(self.mean), self.fit)

    def require_channels(self, channels: int, name: str) -> None:
        """Grey and RGB convert to each other. Other channel counts must match."""
        if channels != len(self.mean) and {channels, len(self.mean)} != {1, 3}:
            raise HarmonicsError(
                f"{name} has {channels} channels, and the encoder was trained on {len(self.mean)}. "
                "Give it images like those it was trained on."
            )

    def require_scale(self, extremes: Pixels, name: str) -> None:
        """Refuse values on another scale, such as 0–1 for 0–255: they would embed as blanks.

        `extremes` is any array of the images' type that holds their smallest and largest value.
        """
        eight_bit = extremes.dtype == np.uint8
        if eight_bit and self.eight_bit:
            return
        smallest, largest = float(extremes.min()), float(extremes.max())
        peak = max(-smallest, largest)
        low, high = np.array(self.low), np.array(self.high)
        typical = (np.abs(low + self.mean * (high - low)) + self.std * (high - low)).max()
        # 8 tells 8 bits from 12 bits. Deep images vary more, and 50 still tells 1 from 255.
        factor = 8 if eight_bit or self.eight_bit else 50
        if peak and not typical / factor < peak < factor * max(-low.min(), high.max()):
            raise HarmonicsError(
                f"{name} has values from {smallest:g} to {largest:g}, and the encoder was trained "
                f"on {low.min():g} to {high.max():g}. Rescale the images to that range."
            )
