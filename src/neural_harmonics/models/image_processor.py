"""What a transformers image processor does, measured by running it on test pictures.

Its config cannot be trusted to say: each class reads the same keys in its own way, and some flip
the channels or scale twice.
"""

from typing import Any

import numpy as np
from PIL import Image

from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.resizing import EvalTransform, Fit, make_square
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.models.backbones.hugging_face import image_config_of
from neural_harmonics.models.backbones.transformers_loading import quietly, transformers_library
from neural_harmonics.models.hub import Repository, translate_hub_errors
from neural_harmonics.models.published import Unrepeatable

# This is a share of the test picture's deviation. A crop that is one pixel off differs by more.
_MOST_DIFFERENCE = 0.02


class ImageProcessor:
    """The `mean` and `std` are for red, green and blue in [0, 1], whatever the model's order.

    Attributes:
        shape: The height and width that a square picture is given.
    """

    def __init__(self, repository: Repository, config: Any) -> None:
        self._name, self._processor = repository.name, _open(repository, config)
        self._channels = channels = getattr(image_config_of(config), "num_channels", 3)
        colours = 255 * np.vstack([np.zeros(channels), np.eye(channels)])
        outputs = [self._run(np.full((64, 64, channels), colour)) for colour in colours]
        self.shape: tuple[int, int] = outputs[0].shape[:2]
        black, *primaries = (image[len(image) // 2, image.shape[1] // 2] for image in outputs)
        gains = np.array(primaries, np.float64) - black
        self.is_bgr = channels == 3 and bool(gains[0].argmax() == 2)
        if self.is_bgr:
            gains, black = gains[:, ::-1], black[::-1]
        # Rounding gives back the very numbers that the makers wrote, where those have six digits.
        self.std = [_rounded(value) for value in 1 / gains.diagonal()]
        self.mean = [_rounded(value) for value in -black / gains.diagonal()]

    def resizing(self) -> tuple[int, Fit, EvalTransform | Unrepeatable]:
        """Measure its size and its resizing, or say why ours cannot do the same."""
        size = min(self.shape)
        rows, columns = np.mgrid[:512, :1024]
        ramps = [self._unit(self._grey(ramp))[..., 0] for ramp in (rows // 2, columns // 4)]
        if ramps[0].shape != (size, size):
            return size, "stretch", Unrepeatable.NOT_SQUARE
        # A ramp's slope in the output says how much of the picture was kept.
        places, middle = np.arange(size) / size, size // 2
        down = np.polyfit(places, ramps[0][:, middle], 1)[0] * 255 / 256
        across = np.polyfit(places, ramps[1][middle], 1)[0] * 255 / 256
        if down <= 0:
            return size, "stretch", Unrepeatable.OTHER
        fit: Fit = "crop" if across < 0.75 * down else "stretch"
        resample = getattr(self._processor, "resample", None)
        kind = "bilinear" if resample is None else Image.Resampling(resample).name.lower()
        transform = EvalTransform(min(size / round(size / down), 1.0), kind, "floor")
        return size, fit, transform if self._agrees(size, fit, transform) else Unrepeatable.OTHER

    def _agrees(self, size: int, fit: Fit, transform: EvalTransform) -> bool:
        blocks = np.random.default_rng(0).integers(64, 192, (12, 17), dtype=np.uint8)
        picture = self._grey(Image.fromarray(blocks).resize((437, 301), Image.Resampling.BILINEAR))
        ours, theirs = make_square(picture, size, fit, transform) / 255, self._unit(picture)
        return (
            ours.shape == theirs.shape
            and np.abs(ours - theirs).mean() < _MOST_DIFFERENCE * ours.std()
        )

    def _grey(self, plane: Pixels | Image.Image) -> Pixels:
        return np.dstack([np.asarray(plane, np.uint8)] * self._channels)

    def _unit(self, pixels: Pixels) -> Pixels:
        output = self._run(pixels)
        return (output[..., ::-1] if self.is_bgr else output) * self.std + self.mean

    def _run(self, pixels: Pixels) -> Pixels:
        with translate_hub_errors(f"the image processor of {self._name}"), quietly():
            output = self._processor(
                pixels.astype(np.uint8), input_data_format="channels_last", return_tensors="pt"
            )
            values = np.asarray(output["pixel_values"][0])
        if values.ndim == 2 and "spatial_shapes" in output:
            (rows, columns), patch = (
                output["spatial_shapes"][0].tolist(),
                self._processor.patch_size,
            )
            grid = values[: rows * columns].reshape(rows, columns, patch, patch, -1)
            return grid.swapaxes(1, 2).reshape(rows * patch, columns * patch, -1)
        if values.shape[:-2] != (self._channels,):
            raise HarmonicsError(
                f"{self._name} takes arrays of shape {values.shape}, such as frames or tiles, and "
                f"not one picture of {self._channels} channels. Choose an encoder of single images."
            )
        return np.moveaxis(values, 0, -1)


def _open(repository: Repository, config: Any) -> Any:
    library, name = transformers_library(), repository.name
    with translate_hub_errors(name), quietly():
        try:
            return library.AutoImageProcessor.from_pretrained(
                repository.place, revision=repository.revision, trust_remote_code=False
            )
        except OSError as error:
            if error.__cause__ or error.__context__:
                raise
            raise HarmonicsError(
                f"{name} has no preprocessor_config.json, which says how to prepare its images. "
                "Save its image processor in the model's folder, with save_pretrained."
            ) from error


def _rounded(value: float) -> float:
    return round(float(value), 6) + 0.0
