"""Every way of marking a scene's missing pixels, and the files that GDAL may read for it."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from PIL import Image
from rasters import UTM, write_raster

import neural_harmonics as nh
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import DecodeSpec, decode
from neural_harmonics.data.formats.common import ReadOptions, UnreadableError
from neural_harmonics.data.opening import open_contents
from neural_harmonics.data.options import DataOptions

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

VALID = np.fromfunction(lambda row, column: column > 20 + row // 2, (48, 64))
ALPHA = VALID[..., None] * np.uint8(255)
CORNERS = [(top, left) for top in (0, 16, 32) for left in (0, 16, 32, 48)]
KEPT = [(y, x) for y, x in CORNERS if VALID[y : y + 16, x : x + 16].mean() >= 0.5]
LOSSLESS = {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}
METADATA = "<PAMDataset>{}</PAMDataset>".format(
    "".join(
        f'<PAMRasterBand band="{band}"><NoDataValue>0</NoDataValue></PAMRasterBand>'
        for band in (1, 2, 3)
    )
)


def with_metadata(path):
    path.with_name(f"{path.name}.aux.xml").write_text(METADATA)


def with_mask(path, ending=".msk"):
    tifffile.imwrite(f"{path}{ending}", ALPHA[..., 0])


def with_overviews(path):
    with rasterio.open(path, "r+") as scene:
        scene.build_overviews([2, 4])
        scene.write_mask(VALID)


def as_cloud_optimised(path):
    shutil.move(path, plain := path.with_name(".plain.tif"))
    rasterio.shutil.copy(plain, path, driver="COG", blocksize=16)


def with_alpha(pixels, opaque=255):
    return np.dstack([pixels, (VALID * opaque).astype(pixels.dtype)])


WAYS = {
    "value.tif": lambda path, x: write_raster(path, x, nodata=0, **UTM),
    "values.tif": lambda path, x: write_raster(path, x, tags={"NODATA_VALUES": "0 0 0"}),
    "nan.tif": lambda path, x: write_raster(path, np.where(ALPHA, x, np.float32("nan"))),
    "lerc.tif": lambda path, x: write_raster(
        path, np.where(ALPHA, x, np.float32("nan")), compress="lerc", interleave="band"
    ),
    "lerc alpha.tif": lambda path, x: write_raster(path, with_alpha(x), compress="lerc", **UTM),
    "sparse.tif": lambda path, x: write_raster(
        path,
        np.where(ALPHA, x, np.int16(-32768)),
        nodata=-32768,
        sparse_ok=True,
        tiled=True,
        blockxsize=16,
        blockysize=16,
    ),
    "mask.tif": lambda path, x: write_raster(path, x, mask=VALID, endianness="big", **UTM),
    "late mask.tif": lambda path, x: with_overviews(write_raster(path, x, **UTM)),
    "cog.tif": lambda path, x: as_cloud_optimised(write_raster(path, x, mask=VALID, **UTM)),
    "beside.tif": lambda path, x: write_raster(path, x, mask=VALID, is_beside=True),
    "capitals.TIF": lambda path, x: with_mask(write_raster(path, x), ".MSK"),
    "metadata.tif": lambda path, x: with_metadata(write_raster(path, x)),
    "alpha.tif": lambda path, x: write_raster(path, with_alpha(x), **UTM),
    "deep alpha.tif": lambda path, x: write_raster(
        path, with_alpha(x.astype("u2"), 65535), photometric="rgb", alpha="yes", **UTM
    ),
    "alpha.png": lambda path, x: write_raster(path, with_alpha(x), "PNG", **UTM),
    "value.png": lambda path, x: write_raster(path, x, "PNG", nodata=0, **UTM),
    "beside.png": lambda path, x: with_mask(write_raster(path, x, "PNG")),
    "metadata.bmp": lambda path, x: with_metadata(write_raster(path, x, "BMP")),
    "alpha.jp2": lambda path, x: write_raster(path, with_alpha(x), alpha=True, **LOSSLESS),
    "value.jp2": lambda path, x: write_raster(path, x.astype("u2"), nodata=0, **LOSSLESS),
    "beside.jp2": lambda path, x: with_mask(write_raster(path, x, **LOSSLESS)),
}


@pytest.fixture
def swath(rng):
    return rng.integers(1, 256, (48, 64, 3), dtype=np.uint8) * VALID[..., None]


def tiles(data, channels=3):
    source = open_contents(data, DataOptions(tile=16)).whole()
    images = ImageCache(source).decode(DecodeSpec(16, channels))
    assert not images.index.skipped
    return [tuple(map(int, name.split("@")[1].split(","))) for name in images.ids], images.pixels


@pytest.mark.parametrize("packing", [None, "zip"])
@pytest.mark.parametrize("name", WAYS)
def test_every_mark_gives_the_same_gaps(tmp_path, swath, read, name, packing):
    (data := tmp_path / "data").mkdir()
    WAYS[name](data / name, swath)
    expected = np.where(ALPHA, swath, np.nan)
    np.testing.assert_array_equal(read(data / name), [expected])
    corners, pixels = tiles(shutil.make_archive(data, packing, data) if packing else data)
    assert corners == KEPT
    np.testing.assert_array_equal(pixels, [expected[y : y + 16, x : x + 16] for y, x in KEPT])


@pytest.mark.parametrize("name", ["s.tif", "s.jpg"])
def test_a_mask_holds_where_compression_has_spoilt_the_zeros(tmp_path, swath, name):
    path = write_raster(tmp_path / "s.tif", swath, mask=VALID, compress="jpeg", **UTM)
    if name == "s.jpg":
        rasterio.shutil.copy(path, path := tmp_path / name, driver="JPEG")
    assert tiles(path)[0] == KEPT
    assert decode(path, DecodeSpec(8, 3))[0].missing == 3 * (~VALID).sum()


def test_alpha_after_many_bands_is_a_mask_unless_the_encoder_has_a_place_for_it(tmp_path, swath):
    bands = np.dstack([swath, swath[..., :2]]).astype("f4")
    layout = {"photometric": "minisblack", "planarconfig": "contig"}
    extra = [*["unspecified"] * 4, "unassalpha"]
    tifffile.imwrite(tmp_path / "s.tif", with_alpha(bands), extrasamples=extra, **layout)
    assert tiles(tmp_path, 5)[0] == KEPT
    kept = tiles(tmp_path, 6)[1][-1]
    assert kept.dtype == np.float32
    np.testing.assert_array_equal(kept, with_alpha(bands)[32:, 48:])


def test_near_infrared_in_a_scene_with_gaps_is_no_mask(tmp_path, swath, read):
    bands = np.dstack([swath, swath[..., 0]]).astype("u2") * 257
    path = write_raster(tmp_path / "s.tif", bands, photometric="rgb", alpha="yes", **UTM)
    np.testing.assert_array_equal(read(path), [bands])


def test_a_transparent_picture_is_a_scene_only_when_it_is_tiled(tmp_path, swath, read):
    Image.fromarray(with_alpha(swath)).save(path := tmp_path / "s.png")
    np.testing.assert_array_equal(read(path), [np.where(ALPHA, swath, 255)])
    assert tiles(path)[0] == KEPT


def test_a_mask_turns_with_its_scene(tmp_path, swath, read):
    tifffile.imwrite(path := tmp_path / "s.tif", swath, extratags=[(274, "H", 1, 6)])
    with_mask(path)
    np.testing.assert_array_equal(read(path), [np.rot90(np.where(ALPHA, swath, np.nan), -1)])


@pytest.mark.parametrize("add", [with_mask, with_metadata])
def test_a_sidecar_renews_the_image_cache(tmp_path, swath, add):
    tifffile.imwrite(path := tmp_path / "s.v2.tif", swath)
    before = tiles(path)[0]
    add(path)
    assert tiles(path)[0] == KEPT != before
    next(tmp_path.glob("s.v2.tif.*")).unlink()
    assert tiles(path)[0] == before


def test_jpeg_2000_is_read_by_windows_across_its_blocks(tmp_path, rng):
    scene = rng.integers(0, 2**15, (24, 1060, 1), dtype=np.uint16)
    write_raster(tmp_path / "s.jp2", scene, nbits=15, **LOSSLESS)
    small = ReadOptions(max_megapixels=0.001)
    source = open_contents(tmp_path, DataOptions(tile=24), small).whole()
    pixels = ImageCache(source).decode(DecodeSpec(24, 1, reading=small)).pixels
    np.testing.assert_array_equal(np.hstack(pixels[:44]), scene[:, :1056])
    np.testing.assert_array_equal(pixels[44], scene[:, -24:])


@pytest.mark.parametrize("space", ["YCbCr", "CMYK"])
def test_jpeg_2000_in_another_colour_space_becomes_rgb(tmp_path, swath, read, space):
    Image.fromarray(swath).convert(space).save(path := tmp_path / "s.jp2")
    np.testing.assert_allclose(read(path), [swath], atol=3)


def test_a_name_that_is_not_utf8_keeps_its_sidecars(tmp_path, swath, read):
    tifffile.imwrite(path := tmp_path / "caf\udce9.tif", swath)
    with_metadata(path)
    np.testing.assert_array_equal(read(path), [np.where(ALPHA, swath, np.nan)])


def test_a_mask_that_cannot_apply_is_refused(tmp_path, swath, read):
    tifffile.imwrite(path := tmp_path / "s.tif", swath[:40])
    with_mask(path)
    with pytest.raises(UnreadableError, match="mask has another size"):
        read(path)
    tifffile.imwrite(path, np.stack([swath, swath]))
    with pytest.raises(UnreadableError, match="several images and a mask"):
        read(path)


@pytest.mark.parametrize(
    ("name", "start", "cause"),
    [
        ("s.tif", "", "unsupported format"),
        ("s.tif.msk", "", "mask cannot be used"),
        ("s.aux", "EHFA_HEADER_TAG", r"\.aux file beside it is damaged"),
    ],
)
def test_no_file_can_have_gdal_read_another(tmp_path, swath, read, name, start, cause):
    with_metadata(path := write_raster(tmp_path / "s.tif", swath))
    other = write_raster(tmp_path / "private.tif", ALPHA)
    (tmp_path / name).write_text(
        f'{start}<VRTDataset rasterXSize="64" rasterYSize="48"><VRTRasterBand dataType="Byte">'
        f"<SimpleSource><SourceFilename>{other}</SourceFilename></SimpleSource>"
        "</VRTRasterBand></VRTDataset>"
    )
    with pytest.raises(UnreadableError, match=cause):
        read(path)


def test_nor_can_a_tag(tmp_path, swath, read):
    path = write_raster(tmp_path / "s.tif", swath, mask=VALID)
    with rasterio.open(path, "r+") as scene:
        scene.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=str(tmp_path / "private.tif"))
    with pytest.raises(UnreadableError, match="refers to another file"):
        read(path)


@pytest.mark.parametrize(
    "name", ["value.tif", "mask.tif", "beside.png", "metadata.bmp", "value.jp2"]
)
def test_without_the_extra_a_scene_is_refused_and_not_misread(tmp_path, swath, monkeypatch, name):
    WAYS[name](tmp_path / name, swath)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(nh.HarmonicsError, match="Run: pip install rasterio"):
        tiles(tmp_path)


def test_other_images_import_neither_library(tmp_path, swath):
    write_raster(tmp_path / "located.tif", swath, **UTM)
    write_raster(tmp_path / "located.png", swath, "PNG", **UTM)
    program = (
        "import sys, neural_harmonics.data.opening as o, neural_harmonics.data.decoding as d\n"
        "for tile in o.open_contents(sys.argv[1], o.DataOptions(tile=48)).whole().images():\n"
        "    d.decode(tile, d.DecodeSpec(8, 3))\n"
        "assert not {'rasterio', 'openslide'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
