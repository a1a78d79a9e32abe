import pytest

from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.formats.opening import opened


@pytest.fixture
def read():
    """Every image of a file at its own size, checked against what its header promised."""

    def read(stored, **options):
        with opened(stored, ReadOptions(**options)) as images:
            frames = list(images.frames)
        promised = [h for h, count in images.headers for _ in range(count)]
        for frame, header in zip(frames, promised, strict=True):
            assert sorted(frame.shape[:2]) == sorted(header[:2])
            assert frame.shape[2] == header.channels
        return frames

    return read
