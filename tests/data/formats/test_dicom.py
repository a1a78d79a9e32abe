import io
import sys

import numpy as np
import pytest
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

from neural_harmonics import HarmonicsError
from neural_harmonics.data.dataset import open_dataset
from neural_harmonics.data.formats.common import UnreadableError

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
    assert open_dataset(tmp_path).whole().ids == ["6154"]


def test_the_missing_extra_is_named(read, monkeypatch):
    stored = saved(dataset())
    monkeypatch.setitem(sys.modules, "neural_harmonics.data.formats.dicom", None)
    with pytest.raises(HarmonicsError, match="dicom extra"):
        read(stored)
