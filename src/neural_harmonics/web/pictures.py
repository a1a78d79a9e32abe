"""The pictures that the page shows, which need no features."""

import io
import re
import threading
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

from PIL import Image

from neural_harmonics.array_types import Floats
from neural_harmonics.data.decoding import decode
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.placing import placed
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.display.heatmaps import heated, to_its_peak
from neural_harmonics.display.pictures import Contrast, whole_pictures
from neural_harmonics.errors import HarmonicsError

SIDES = {"small": 256, "large": 1024, "full": 4096}


@dataclass(frozen=True)
class Look:
    """How to show an image. `bands` lists one or three, which count from 1."""

    contrast: Contrast = "usual"
    bands: str = ""

    def places(self, channels: int) -> list[int]:
        words = re.findall(r"[^\s,;]+", self.bands)
        if len(words) not in (0, 1, 3) or not {*words} <= {*map(str, range(1, channels + 1))}:
            raise HarmonicsError(f"Give one band or three, from 1 to {channels}.")
        return [int(word) - 1 for word in words]


class Pictures:
    def __init__(self, contents: Contents, preprocessing: Preprocessing) -> None:
        self._parts, self._starts = list(contents.splits.values()), contents.starts()
        self._preprocessing, self._fetching = preprocessing, threading.Lock()
        self.channels = preprocessing.channels

    def jpeg(
        self, image: int, side: int, look: Look, heat: Callable[[Pixels], Floats] | None = None
    ) -> bytes:
        """Return the whole image, never enlarged. `heat` is given what the encoder sees."""
        part, bands = bisect_right(self._starts, image) - 1, look.places(self.channels)
        with self._fetching:
            (stored,) = self._parts[part].fetch([image - self._starts[part]])
        _, pixels = next(whole_pictures(stored, self._preprocessing, side, look.contrast, bands))
        if heat:
            grid = heat(decode(stored, spec := self._preprocessing.decode_spec())[0].pixels)
            pixels = heated(
                pixels, to_its_peak(placed(grid, len(pixels), pixels.shape[1], spec), grid)
            )
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=95, subsampling=0)
        return file.getvalue()
