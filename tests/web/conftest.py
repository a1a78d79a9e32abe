import numpy as np
import pytest

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="session")
def folder(tmp_path_factory, save_image):
    """A flat folder of 90 images. Each name has the image's tint, and markup."""
    root, rng = tmp_path_factory.mktemp("folder") / "<b>", np.random.default_rng(0)
    for number in range(90):
        image = rng.integers(0, 100, (24, 32, 3), dtype=np.uint8)
        image[..., number % 3] += 150
        save_image(root / f"{number:02}-{['red', 'green', 'blue'][number % 3]}-{MARKUP}.png", image)
    return root
