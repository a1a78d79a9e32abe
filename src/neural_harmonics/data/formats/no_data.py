"""A scene's missing pixels, which a value, a mask or a sidecar may mark. They all become NaN."""

from collections.abc import Hashable, Iterator, Sequence
from importlib import import_module

import numpy as np

from neural_harmonics.data.formats.common import (
    EIGHT_BIT,
    OpenedImages,
    Pixels,
    UnreadableError,
    Window,
    upright,
    with_gaps,
)
from neural_harmonics.data.formats.image_file import COORDINATES, MASK, METADATA, ImageFile
from neural_harmonics.errors import missing_extra

# Small scenes come in thousands with the same tags. Asking GDAL each time would halve their speed.
_VALUES_OF_TAGS: dict[Hashable, list[float | None]] = {}


def require_rasterio(purpose: str) -> None:
    try:
        import_module("rasterio")
    except ImportError as error:
        raise missing_extra(purpose, "scenes", "rasterio") from error


def has_coordinates_beside(file: ImageFile) -> bool:
    return any(map(file.sidecar, COORDINATES))


def stated_values(file: ImageFile, driver: str, tags: Hashable = None) -> list[float | None]:
    """Return each band's value for no data, or nothing. GDAL is asked only if there may be one.

    `tags` is all that decides the answer within the file, if the file mentions such a value.
    """
    is_beside = False
    if metadata := file.sidecar(METADATA):
        with metadata.open() as content:
            is_beside = b"nodata" in content.read().lower()
    if not (is_beside or tags):
        return []
    require_rasterio("Reading a scene's value for no data")
    from neural_harmonics.data.formats.gdal import no_data_values

    if is_beside:
        return no_data_values(file, driver, with_sidecars=True)
    if tags not in _VALUES_OF_TAGS:
        _VALUES_OF_TAGS[tags] = no_data_values(file, driver, with_sidecars=False)
    return _VALUES_OF_TAGS[tags]


def as_stored(values: Sequence[float | None], dtype: np.typing.DTypeLike) -> Pixels:
    """Put the values in the pixels' type. One that the type cannot hold then matches no pixel."""
    exact = np.array(values, float)
    with np.errstate(over="ignore", invalid="ignore"):
        stored = exact.astype(dtype)
    return stored if stored.dtype.kind == "f" or (stored == exact).all() else exact


def marked(stored: Pixels, marks: Pixels, depth: str) -> Pixels:
    """Return which values equal their band's mark."""
    gaps = stored == (marks if len(marks) == stored.shape[2] else marks[0])
    # In 8 bits the mark is also a colour's share, as 0 is the blue of pure red.
    return gaps.all(2, keepdims=True) if depth == EIGHT_BIT else gaps


def masked(
    images: OpenedImages,
    file: ImageFile,
    driver: str,
    has_own_mask: bool = False,
    values: Sequence[float | None] = (),
) -> OpenedImages:
    """Apply the mask that is in a file or beside it, or else `values` if the reader has not."""
    beside = None if has_own_mask else file.sidecar(MASK)
    if not (has_own_mask or beside or values):
        return images
    require_rasterio("Reading a scene's mask")
    from neural_harmonics.data.formats.gdal import Raster

    if sum(count for _, count in images.headers) > 1:
        raise UnreadableError("it has several images and a mask; save each image in its own file")
    header = images.headers[0][0]
    try:
        mask = Raster(beside, "GTiff") if beside else Raster(file, driver, has_own_mask)
    except UnreadableError as error:
        raise UnreadableError(f"its mask cannot be used: {error}") from error
    if sorted((mask.height, mask.width)) != sorted(header[:2]):
        raise UnreadableError("its mask has another size; remove the .msk file or make it again")
    marks = as_stored([0] if beside or has_own_mask else values, mask.dtype)

    def without(frames: Iterator[Pixels], window: Window, is_whole: bool) -> Iterator[Pixels]:
        for pixels in frames:
            gaps = marked(mask(window), marks, header.depth)
            if is_whole:
                gaps = upright(gaps, images.orientation())
            yield with_gaps(pixels, gaps)

    crop = images.crop
    return images._replace(
        headers=[(header._replace(may_have_gaps=True), 1)],
        frames=without(images.frames, Window(0, 0, mask.height, mask.width), True),
        crop=(lambda window: without(crop(window), window, False)) if crop else None,
    )
