import io
import shutil
import struct
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, VLWholeSlideMicroscopyImageStorage

import neural_harmonics as nh
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import DecodeSpec, decode
from neural_harmonics.data.formats.common import ReadOptions, UnreadableError
from neural_harmonics.data.formats.image_file import ImageFile, with_sidecars
from neural_harmonics.data.opening import open_contents
from neural_harmonics.data.options import DataOptions

APERIO = {"description": "Aperio Image Library v12\r\n96x64|AppMag = 40", "metadata": None}


@pytest.fixture
def tissue(rng):
    texture = Image.fromarray(rng.integers(0, 256, (8, 12), dtype=np.uint8)).resize((96, 64))
    stain = np.asarray(texture)[..., None] / 255
    return ((1 - stain) * [240, 170, 205] + stain * [130, 60, 150]).astype(np.uint8)


def blocks_of(pixels):
    return [pixels[y : y + 32, x : x + 32].copy() for y in (0, 32) for x in (0, 32, 64)]


def write_aperio(path, tissue, replaced=None):
    """Write YCbCr in JPEG 2000, under a tag that says RGB. `replaced` gives blocks other bytes."""
    planes = np.asarray(Image.fromarray(tissue).convert("YCbCr"))
    settings = {"codecformat": "j2k", "mct": False, "reversible": True}
    blocks = [imagecodecs.jpeg2k_encode(block, **settings) for block in blocks_of(planes)]
    blocks = (dict(enumerate(blocks)) | (replaced or {})).values()
    layout = {"shape": tissue.shape, "dtype": "u1", "tile": (32, 32), "photometric": "rgb"}
    tifffile.imwrite(path, iter(blocks), compression=33003, **layout, **APERIO)
    return path


def tiles(data, side=32):
    source = open_contents(data, DataOptions(tile=side)).whole()
    return ImageCache(source).decode(DecodeSpec(side, 3))


@pytest.mark.parametrize("packing", [None, "zip", "tar"])
def test_ycbcr_becomes_rgb(tmp_path, tissue, read, packing):
    (data := tmp_path / "data").mkdir()
    path = write_aperio(data / "s.svs", tissue)
    np.testing.assert_allclose(read(path.read_bytes() if packing else path), [tissue], atol=3)
    images = tiles(shutil.make_archive(data, packing, data) if packing else data)
    np.testing.assert_allclose(images.pixels, blocks_of(tissue), atol=3)


def test_a_jpeg_slide_has_the_pixels_that_tifffile_decodes(tmp_path, tissue, read):
    with tifffile.TiffWriter(path := tmp_path / "s.tif") as writer:
        writer.write(tissue, tile=(32, 32), compression="jpeg", **APERIO)
        writer.write(tissue[::4, ::4], **APERIO)
    np.testing.assert_array_equal(read(path), [tifffile.imread(path)])


def test_what_was_not_scanned_is_glass_or_passed_over(tmp_path, tissue, read):
    path = write_aperio(tmp_path / "s.svs", tissue, {1: b""})
    tissue[:32, 32:64] = 255
    np.testing.assert_allclose(read(path), [tissue], atol=3)
    assert tiles(path, 36).index.passed_over == {"tiles that are mostly no data": 1}


def test_a_damaged_block_spoils_only_its_own_tile(tmp_path, tissue):
    images = tiles(write_aperio(tmp_path / "s.svs", tissue, {1: b"damaged"}))
    assert [row for row, _ in images.index.unreadable] == [1]
    np.testing.assert_allclose(images.pixels, np.delete(blocks_of(tissue), 1, 0), atol=3)


def test_a_whole_slide_over_the_limit_comes_from_a_smaller_level(tmp_path, tissue, read):
    with tifffile.TiffWriter(path := tmp_path / "s.svs") as writer:
        for level in (tissue, tissue[::2, ::2], tissue[::4, ::4]):
            writer.write(level, tile=(32, 32), compression="lzw", **APERIO)
    np.testing.assert_array_equal(read(path), [tissue])
    np.testing.assert_array_equal(read(path, max_megapixels=0.002), [tissue[::2, ::2]])
    spec = DecodeSpec(8, 3, reading=ReadOptions(max_megapixels=0.002))
    assert "--tile" in decode(path, spec)[0].notice
    with pytest.raises(UnreadableError, match="over the limit"):
        read(path, max_megapixels=0.0001)


def test_a_fluorescence_slide_keeps_its_depth(tmp_path, tissue, read):
    deep = tissue[..., :1].astype("u2") * 200
    tifffile.imwrite(
        path := tmp_path / "s.svs", deep[..., 0], tile=(32, 32), compression="lzw", **APERIO
    )
    np.testing.assert_array_equal(read(path), [deep])


def test_a_picture_that_a_scanners_program_saved_is_no_slide(tmp_path, tissue, read):
    about = {"software": "Ventana Viewer", "extratags": [(700, "B", 4, b"<x/>")], "metadata": None}
    tifffile.imwrite(path := tmp_path / "s.tif", tissue, **about)
    np.testing.assert_array_equal(read(path), [tissue])
    tifffile.imwrite(path, tissue, compression=33003, **APERIO)
    with pytest.raises(UnreadableError, match="YCBCR"):
        read(path)


def test_overlapping_blocks_are_laid_as_the_scanner_says(tmp_path, tissue, read):
    stored = np.hstack([tissue[:, left : left + 32] for left in (0, 24, 48)])
    about = {"software": "MedScan", "description": "OverlapsXY=8 0", "metadata": None}
    tifffile.imwrite(path := tmp_path / "s.tif", stored, tile=(32, 32), compression="lzw", **about)
    np.testing.assert_array_equal(read(path), [tissue[:, :80]])


def test_a_hamamatsu_slide_is_one_jpeg_with_restart_markers(tmp_path, tissue):
    Image.fromarray(tissue).save(
        jpeg := io.BytesIO(), "JPEG", subsampling=0, restart_marker_blocks=4
    )
    size = len(content := jpeg.getvalue())
    numbers = {256: 96, 257: 64, 259: 7, 262: 6, 273: 12, 277: 3, 278: 64, 279: size, 65420: 1}
    tags = [struct.pack("<HHII", code, 4, 1, value) for code, value in numbers.items()]
    tags.append(struct.pack("<HHIf", 65421, 11, 1, 20))  # The lens.
    tags.append(struct.pack("<HHIi", 65424, 9, 1, 0))  # The focal plane.
    # Offsets have 64 bits, and the high half of each tag's value comes after the directory.
    directory = struct.pack("<H", len(tags)) + b"".join(tags) + bytes(8 + 4 * len(tags))
    (tmp_path / "s.ndpi").write_bytes(b"II*\0" + struct.pack("<Q", 12 + size) + content + directory)
    np.testing.assert_array_equal(tiles(tmp_path).pixels, blocks_of(np.asarray(Image.open(jpeg))))


def write_dicom_level(path, pixels, kind):
    level, (height, width, _) = Dataset(), pixels.shape
    level.file_meta = FileMetaDataset()
    level.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    frames = pixels.reshape(height // 16, 16, width // 16, 16, 3).swapaxes(1, 2)
    level.update(
        {
            "SOPClassUID": VLWholeSlideMicroscopyImageStorage,
            "SOPInstanceUID": f"1.2.3.{height}",
            "SeriesInstanceUID": "1.2.3",
            "ImageType": ["ORIGINAL", "PRIMARY", kind, "NONE"],
            "DimensionOrganizationType": "TILED_FULL",
            "TotalPixelMatrixRows": height,
            "TotalPixelMatrixColumns": width,
            "NumberOfFrames": height * width // 256,
            "PhotometricInterpretation": "RGB",
            "SamplesPerPixel": 3,
            "PixelData": frames.tobytes(),
            "HighBit": 7,
            **dict.fromkeys(("Rows", "Columns"), 16),
            **dict.fromkeys(("BitsAllocated", "BitsStored"), 8),
            **dict.fromkeys(("PlanarConfiguration", "PixelRepresentation"), 0),
        }
    )
    level.save_as(path, enforce_file_format=True)


def test_the_files_of_a_dicom_slide_give_it_once(tmp_path, tissue):
    write_dicom_level(tmp_path / "a.dcm", tissue[::2, ::2], "VOLUME")
    write_dicom_level(tmp_path / "b.dcm", tissue, "VOLUME")
    write_dicom_level(tmp_path / "c.dcm", tissue[:16, :16], "LABEL")
    images = tiles(tmp_path)
    assert (images.ids[0], images.index.skipped) == ("b.dcm@0,0", [])
    np.testing.assert_array_equal(images.pixels, blocks_of(tissue))


def test_the_preview_of_a_slide_in_several_files_never_passes_for_it(tmp_path, tissue, read):
    Image.fromarray(tissue).save(preview := io.BytesIO(), "JPEG")
    (path := tmp_path / "s.mrxs").write_bytes(preview.getvalue())
    with pytest.raises(UnreadableError, match="some of it is missing"):
        read(path)
    with pytest.raises(UnreadableError, match="unpack"):
        read(ImageFile(preview.getvalue(), "s.mrxs"))
    (tmp_path / "s").mkdir()
    (part := tmp_path / "s" / "Data0000.dat").touch()
    assert part in with_sidecars([path])


def test_the_missing_extra_is_named(tmp_path, tissue, monkeypatch):
    write_aperio(tmp_path / "s.tif", tissue)
    monkeypatch.setitem(sys.modules, "neural_harmonics.data.formats.slide", None)
    with pytest.raises(
        nh.HarmonicsError, match=r"slides extra\. Run: pip install openslide-python"
    ):
        tiles(tmp_path)
