"""DICOM as a viewer shows it: rescaled, windowed, and with white for high values."""

from collections.abc import Iterator
from itertools import product
from typing import BinaryIO

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut
from pydicom.pixels.utils import pixel_array
from pydicom.uid import VLWholeSlideMicroscopyImageStorage
from scipy.special import expit

from neural_harmonics.data.formats import dicom_codecs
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

dicom_codecs.register()


def parse_dicom(file: BinaryIO) -> Dataset:
    return dcmread(file, defer_size=4096)  # Large elements wait until they are used.


def slide_level(dataset: Dataset) -> tuple[int, int] | None:
    """If the file is part of a colour slide, return its height and width. A label has none."""
    is_colour = dataset.get("SamplesPerPixel") == 3 and dataset.get("BitsAllocated") == 8
    if dataset.get("SOPClassUID") != VLWholeSlideMicroscopyImageStorage or not is_colour:
        return None
    is_level = "VOLUME" in dataset.ImageType
    return (dataset.TotalPixelMatrixRows, dataset.TotalPixelMatrixColumns) if is_level else (0, 0)


def open_dicom(dataset: Dataset) -> OpenedImages:
    if not any(name in dataset for name in _PIXEL_ELEMENTS):
        raise UnreadableError(f"it is DICOM ({dataset.get('Modality')}) with no pixels")
    space, bits = dataset.PhotometricInterpretation, dataset.get("BitsStored")
    is_grey = space.startswith("MONOCHROME")
    depth = f"{bits}-bit"
    if space == "PALETTE COLOR":
        depth = EIGHT_BIT
    elif is_grey:
        depth = _grey_depth(_as_of_frame(dataset, 0))

    count = int(dataset.get("NumberOfFrames") or 1)

    def frames() -> Iterator[Pixels]:
        for index in range(count):
            # iter_pixels cannot correct the sign of a JPEG 2000 frame.
            stored = pixel_array(dataset, index=index)
            if is_grey:
                yield _as_shown(stored, _as_of_frame(dataset, index))[..., None]
            elif space == "PALETTE COLOR":
                colours = apply_color_lut(stored, dataset)[..., :3]
                yield (colours >> 8 * (colours.itemsize - 1)).astype(np.uint8)
            else:
                yield stored

    header = Header(dataset.Rows, dataset.Columns, 1 if is_grey else 3, depth)
    return OpenedImages([(header, count)], frames())


def _as_of_frame(dataset: Dataset, index: int) -> Dataset:
    """Copy a frame's rescale and window out of the groups in which an enhanced file keeps them."""
    groups = [
        *dataset.get("SharedFunctionalGroupsSequence", []),
        *dataset.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1],
    ]
    for group, name in product(groups, _FRAME_MACROS):
        for macro in group.get(name, []):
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
    values = apply_modality_lut(stored, dataset).astype(np.float64)
    is_inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
    if _has_window(dataset):
        values = (_looked_up if dataset.get("VOILUTSequence") else _windowed)(values, dataset)
        values = 1 - values if is_inverted else values
    elif is_inverted:
        lowest = -(2 ** (dataset.BitsStored - 1)) if dataset.PixelRepresentation else 0
        extremes = np.array([lowest, lowest + 2**dataset.BitsStored - 1])
        values = apply_modality_lut(extremes, dataset).sum() - values
    return np.where(_is_padding(stored, dataset), np.nan, values).astype(np.float32)


def _windowed(values: Pixels, dataset: Dataset) -> Pixels:
    """Map values to 0–1 by the first window, as PS3.3 C.11.2.1.2 and C.11.2.1.3 say."""
    centre, width = (float(np.ravel(x)[0]) for x in (dataset.WindowCenter, dataset.WindowWidth))
    function = dataset.get("VOILUTFunction") or "LINEAR"
    if function == "SIGMOID":
        return expit(4 * (values - centre) / width)
    # LINEAR is defined for widths of 1 or more. A narrower one is meant exactly.
    if function == "LINEAR" and width >= 1:
        centre, width = centre - 0.5, width - 1
    return ((values - centre) / width + 0.5).clip(0, 1) if width else 1.0 * (values > centre)


def _looked_up(values: Pixels, dataset: Dataset) -> Pixels:
    """Map values to 0–1 by the first lookup table, as PS3.3 C.11.2.1.1 says."""
    lut = dataset.VOILUTSequence[0]
    entries, first, bits = lut.LUTDescriptor
    table = lut.LUTData
    if isinstance(table, bytes):
        order = ">" if dataset.original_encoding[1] is False else "<"
        table = np.frombuffer(table, "u1" if len(table) == entries else f"{order}u2")
    table = np.ravel(table)
    return table[(values.round() - first).clip(0, len(table) - 1).astype(np.intp)] / (2**bits - 1)


def _is_padding(stored: Pixels, dataset: Dataset) -> Pixels:
    """Mark the pixels that lie outside the scanned field, as PS3.3 C.7.5.1.1.2 says."""
    for kind in ("", "Float", "DoubleFloat"):
        if (value := dataset.get(f"{kind}PixelPaddingValue")) is not None:
            limit = dataset.get(f"{kind}PixelPaddingRangeLimit")
            ends = np.array([value, value if limit is None else limit])
            if stored.dtype.kind == "i":  # Many files write −2000 as 63536.
                ends = ends.astype(np.int16)
            return (ends.min() <= stored) & (stored <= ends.max())
    return np.zeros(stored.shape, bool)
