import io
import sys
from functools import partial

import imagecodecs
import numpy as np
import pytest
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate
from pydicom.pixels.processing import apply_windowing

from neural_harmonics import HarmonicsError
from neural_harmonics.data.formats.common import UnreadableError
from neural_harmonics.data.opening import open_contents

RAMP = np.array([[0, 1000], [2000, 4095]], dtype=np.uint16)


def dataset(values=RAMP, space="MONOCHROME2", **elements):
    made = Dataset()
    made.file_meta = FileMetaDataset()
    made.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    made.SOPClassUID, made.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1.2.3"
    if values is not None:
        made.set_pixel_data(values, space, min(12, 8 * values.itemsize))
    made.update(elements)
    return made


def saved(made):
    buffer = io.BytesIO()
    made.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def test_slope_and_intercept(read):
    (frame,) = read(saved(dataset(RescaleSlope=2, RescaleIntercept=-1024)))
    assert frame.ravel().tolist() == [-1024, 976, 2976, 7166]


def test_monochrome1_is_inverted(read):
    (frame,) = read(saved(dataset(space="MONOCHROME1")))
    assert frame.ravel().tolist() == [4095, 3095, 2095, 0]


@pytest.mark.parametrize("space", ["MONOCHROME1", "MONOCHROME2"])
def test_rescale_then_window_then_inversion(read, space):
    window = {"WindowCenter": 500.5, "WindowWidth": 2001}
    (frame,) = read(saved(dataset(space=space, RescaleSlope=1, RescaleIntercept=-1000, **window)))
    shown = np.array([0, 0.25, 0.75, 1])
    np.testing.assert_allclose(frame.ravel(), 1 - shown if space[-1] == "1" else shown, atol=1e-6)


def test_each_frame_has_its_own_rescale(read):
    groups = [Dataset(), Dataset()]
    for group, slope in zip(groups, [1, 3], strict=True):
        group.PixelValueTransformationSequence = [Dataset()]
        group.PixelValueTransformationSequence[0].update(
            {"RescaleSlope": slope, "RescaleIntercept": 0}
        )
    frames = read(saved(dataset(np.stack([RAMP, RAMP]), PerFrameFunctionalGroupsSequence=groups)))
    np.testing.assert_array_equal(np.squeeze(frames), [RAMP, 3 * RAMP])


def test_colour_frames(read, pixels):
    np.testing.assert_array_equal(read(saved(dataset(pixels[:2], "RGB"))), pixels[:2])


def test_no_pixels_and_a_missing_codec_are_named(read):
    with pytest.raises(UnreadableError, match=r"DICOM \(RTPLAN\) with no pixels"):
        read(saved(dataset(None, Modality="RTPLAN")))
    video = dataset(PixelData=encapsulate([b"\0\0"]))
    video.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    with pytest.raises(UnreadableError, match="MPEG2"):
        read(saved(video))


def test_a_file_with_no_suffix_is_found(tmp_path):
    (tmp_path / "6154").write_bytes(saved(dataset()))
    (tmp_path / "README").write_text("Scans")
    assert open_contents(tmp_path).whole().ids == ["6154"]


def test_the_missing_extra_is_named(read, monkeypatch):
    stored = saved(dataset())
    monkeypatch.setitem(sys.modules, "neural_harmonics.data.formats.dicom", None)
    with pytest.raises(HarmonicsError, match="dicom extra"):
        read(stored)


@pytest.mark.parametrize("as_bytes", [False, True])
def test_a_table_of_8_bit_entries_is_a_ramp(read, as_bytes):
    entries, lut = np.arange(4096) >> 4, Dataset()
    lut.add_new("LUTDescriptor", "US", [4096, 0, 8])
    lut.add_new(
        "LUTData",
        *(("OW", entries.astype("u1").tobytes()) if as_bytes else ("US", entries.tolist())),
    )
    (frame,) = read(saved(dataset(VOILUTSequence=[lut])))
    np.testing.assert_allclose(frame[..., 0], (RAMP >> 4) / 255, atol=1e-6)


def test_padding_is_no_data(read):
    values = np.array([[-2000, -1990], [0, 2024]], np.int16)
    made = dataset(values, RescaleSlope=1, RescaleIntercept=-1024)
    made.add_new("PixelPaddingValue", "SS", -2000)
    np.testing.assert_array_equal(read(saved(made))[0].ravel(), [np.nan, -3014, -1024, 1000])
    made.add_new("PixelPaddingRangeLimit", "SS", -1990)
    np.testing.assert_array_equal(read(saved(made))[0].ravel(), [np.nan, np.nan, -1024, 1000])


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID", ""])
def test_windows_are_pydicoms(read, function):
    window = {"WindowCenter": [1500, 9], "WindowWidth": [2500, 9]}
    expected = apply_windowing(RAMP, dataset(VOILUTFunction=function or "LINEAR", **window)) / 4095
    (frame,) = read(saved(dataset(VOILUTFunction=function, **window)))
    np.testing.assert_allclose(frame[..., 0], expected, atol=1e-6)


def test_float_pixels_with_a_window_narrower_than_one(read):
    values = np.array([0, 0.375, 0.5, 1], np.float32)
    made = dataset(None, Rows=2, Columns=2, SamplesPerPixel=1, BitsAllocated=32)
    made.update({"PhotometricInterpretation": "MONOCHROME2", "FloatPixelData": values.tobytes()})
    made.update({"WindowCenter": 0.5, "WindowWidth": 0.5})
    assert read(saved(made))[0].ravel().tolist() == [0, 0.25, 0.5, 1]


TWELVE = {"bitspersample": 12}
CODECS = {
    uid.JPEGLosslessSV1: partial(imagecodecs.jpeg8_encode, lossless=True, predictor=1, **TWELVE),
    uid.JPEGLossless: partial(imagecodecs.jpeg8_encode, lossless=True, predictor=4, **TWELVE),
    uid.JPEGExtended12Bit: partial(imagecodecs.jpeg8_encode, level=100, **TWELVE),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: partial(
        imagecodecs.jpeg2k_encode, codecformat="J2K", reversible=True, **TWELVE
    ),
}


@pytest.mark.parametrize("syntax", CODECS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("is_signed", [False, True])
def test_compressed_pixels(read, rng, syntax, is_signed):
    values = rng.integers(10, 2000, (16, 16), dtype=np.uint16)
    made = dataset(values, PixelRepresentation=int(is_signed))
    made.PixelData, made.file_meta.TransferSyntaxUID = (
        encapsulate([bytes(CODECS[syntax](values))]),
        syntax,
    )
    made["PixelData"].VR, made["PixelData"].is_undefined_length = "OB", True
    np.testing.assert_allclose(
        read(saved(made))[0][..., 0], values, atol=3 * (syntax == uid.JPEGExtended12Bit)
    )
