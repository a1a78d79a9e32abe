"""What a transformers image processor does, measured by running it on test pictures.

Its config cannot be trusted to say: each class reads the same keys in its own way, and some flip
the channels or scale twice.
"""

import numpy as np
from PIL import Image

from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.resizing import EvalTransform, Fit, make_square
from neural_harmonics.models.backbones.hugging_face import transformers_library
from neural_harmonics.models.hub import translate_hub_errors

# This is a share of the test picture's deviation. A crop that is one pixel off differs by more.
_MOST_DIFFERENCE = 0.02


class ImageProcessor:
    """The `mean` and `std` are for red, green and blue in [0, 1], whatever the model's order."""

    def __init__(self, source: str) -> None:
        with translate_hub_errors(source):
            auto = transformers_library().AutoImageProcessor
            self._processor = auto.from_pretrained(source, trust_remote_code=False)
            colours = 255 * np.vstack([np.zeros(3), np.eye(3)])
            outputs = [self._run(np.full((64, 64, 3), colour)) for colour in colours]
        *self._shape, _ = outputs[0].shape
        black, *primaries = (image[len(image) // 2, image.shape[1] // 2] for image in outputs)
        gains = np.array(primaries, np.float64) - black
        self.is_bgr = bool(gains[0].argmax() == 2)
        if self.is_bgr:
            gains, black = gains[:, ::-1], black[::-1]
        # Rounding gives back the very numbers that the makers wrote, where those have six digits.
        self.std = [_rounded(value) for value in 1 / gains.diagonal()]
        self.mean = [_rounded(value) for value in -black / gains.diagonal()]

    def resizing(self) -> tuple[int, Fit, EvalTransform | None]:
        """Measure its size and resizing. The transform is None if ours cannot do the same."""
        size = min(self._shape)
        rows, columns = np.mgrid[:512, :1024]
        ramps = self._unit(np.dstack([rows / 2, columns / 4, 0 * rows]) // 1)
        if ramps.shape[:2] != (size, size):
            return size, "stretch", None
        # A ramp's slope in the output says how much of the picture was kept.
        places, middle = np.arange(size) / size, size // 2
        down = np.polyfit(places, ramps[:, middle, 0], 1)[0] * 255 / 256
        across = np.polyfit(places, ramps[middle, :, 1], 1)[0] * 255 / 256
        fit: Fit = "crop" if across < 0.75 * down else "stretch"
        resample = getattr(self._processor, "resample", Image.Resampling.BILINEAR)
        crop_pct = min(size / round(size / down), 1.0)
        transform = EvalTransform(crop_pct, Image.Resampling(resample).name.lower(), "floor")
        return size, fit, transform if self._agrees(size, fit, transform) else None

    def _agrees(self, size: int, fit: Fit, transform: EvalTransform) -> bool:
        blocks = np.random.default_rng(0).integers(64, 192, (12, 17, 3), dtype=np.uint8)
        picture = np.asarray(Image.fromarray(blocks).resize((437, 301), Image.Resampling.BILINEAR))
        ours, theirs = make_square(picture, size, fit, transform) / 255, self._unit(picture)
        return (
            ours.shape == theirs.shape
            and np.abs(ours - theirs).mean() < _MOST_DIFFERENCE * ours.std()
        )

    def _unit(self, pixels: Pixels) -> Pixels:
        output = self._run(pixels)
        return (output[..., ::-1] if self.is_bgr else output) * self.std + self.mean

    def _run(self, pixels: Pixels) -> Pixels:
        picture = Image.fromarray(pixels.astype(np.uint8))
        return (
            self._processor(picture, return_tensors="pt")["pixel_values"][0].movedim(0, -1).numpy()
        )


def _rounded(value: float) -> float:
    return round(float(value), 6) + 0.0
