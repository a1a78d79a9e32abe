import numpy as np
import pytest

from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import DecodeSpec


@pytest.fixture
def tree(tmp_path, rng, save_image):
    """Write a photograph for each name, or a mask for one that starts with !."""

    def write(names):
        for name in names.split():
            image = rng.integers(0, 256, (16, 16, 3), dtype=np.uint8)
            if name.startswith("!"):
                image = 255 * (image[..., 0] > 200).astype(np.uint8)
            save_image(tmp_path / "data" / name.lstrip("!"), image, format="PNG")
        return tmp_path / "data"

    return write


@pytest.fixture
def decoded():
    return lambda source, size=16, channels=3: ImageCache(source).decode(DecodeSpec(size, channels))
