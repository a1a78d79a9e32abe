"""DICOM as a viewer shows it: rescaled, windowed, and with white for high values."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut, apply_voi_lut
from pydicom.pixels.utils import iter_pixels

from neural_harmonics.data.formats.common import (
    EIGHT_BIT,
    Header,
    OpenedImages,
    Pixels,
    UnreadableError,
)

_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_WINDOWED = "windowed DICOM"
_FRAME_MACROS = ("PixelValueTransformationSequence", "FrameVOILUTSequence")


def open_dicom(file: BinaryIO) -> OpenedImages:
    # Large elements wait until they are used.
    dataset = dcmread(file, defer_size=4096)
    if not any(name in dataset for name in _PIXEL_ELEMENTS):
        raise UnreadableError(f"it is DICOM ({dataset.get('Modality')}) with no pixels")
    space, bits = dataset.PhotometricInterpretation, dataset.get("BitsStored")
    is_grey = space.startswith("MONOCHROME")
    depth = f"{bits}-bit"
    if space == "PALETTE COLOR":
        depth = EIGHT_BIT
    elif is_grey:
        depth = _grey_depth(_as_of_frame(dataset, 0))

    def frames() -> Iterator[Pixels]:
        for index, stored in enumerate(iter_pixels(dataset)):
            if is_grey:
                yield _as_shown(stored, _as_of_frame(dataset, index))[..., None]
            elif space == "PALETTE COLOR":
                colours = apply_color_lut(stored, dataset)[..., :3]
                yield (colours >> 8 * (colours.itemsize - 1)).astype(np.uint8)
            else:
                yield stored

    header = Header(dataset.Rows, dataset.Columns, 1 if is_grey else 3, depth)
    return OpenedImages([(header, int(dataset.get("NumberOfFrames") or 1))], frames())


def _as_of_frame(dataset: Dataset, index: int) -> Dataset:
    """An enhanced file keeps its rescale and window in groups, shared or for each frame."""
    groups = [
        *dataset.get("SharedFunctionalGroupsSequence", []),
        *dataset.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1],
    ]
    for macro in (
        item for group in groups for name in _FRAME_MACROS for item in group.get(name, [])
    ):
        dataset.update(macro)
    # An element that is present but empty means the same as none.
    for name in ("RescaleSlope", "RescaleIntercept", "WindowCenter", "WindowWidth"):
        if name in dataset and dataset[name].is_empty:
            del dataset[name]
    return dataset


def _has_window(dataset: Dataset) -> bool:
    return bool(dataset.get("VOILUTSequence") or dataset.get("WindowWidth"))


def _grey_depth(dataset: Dataset) -> str:
    if _has_window(dataset):
        return _WINDOWED
    if dataset.get("Modality") == "CT":
        return "Hounsfield"
    return f"{dataset.BitsStored}-bit DICOM" if "BitsStored" in dataset else "float"


def _as_shown(stored: Pixels, dataset: Dataset) -> Pixels:
    values = apply_modality_lut(stored, dataset)
    inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
    if _has_window(dataset):
        # pydicom's output range varies with the bits and the rescale, so each file's becomes 0–1.
        extremes = np.array([-(2**30), 2**30])
        with np.errstate(over="ignore"):
            black, white = apply_voi_lut(extremes, dataset).astype(np.float64)
        if dataset.get("VOILUTSequence"):
            black, white = 0, 2 ** dataset.VOILUTSequence[0].LUTDescriptor[2] - 1
            values = values.round().astype(np.int64)
        shown = (apply_voi_lut(values, dataset) - black) / (white - black)
        return (1 - shown if inverted else shown).astype(np.float32)
    if inverted:
        lowest = -(2 ** (dataset.BitsStored - 1)) if dataset.PixelRepresentation else 0
        extremes = np.array([lowest, lowest + 2**dataset.BitsStored - 1])
        values = apply_modality_lut(extremes, dataset).sum() - values
    return values.astype(np.float32)
