import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import DecodeSpec, decode
from neural_harmonics.data.formats.common import UnreadableError, on_white
from neural_harmonics.data.opening import open_contents


def tiff(values, **settings):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **settings)
    return buffer.getvalue()


def npy(values):
    buffer = io.BytesIO()
    np.save(buffer, values)
    return buffer.getvalue()


@pytest.fixture
def deep(rng):
    return rng.integers(0, 4096, (20, 32, 13), dtype=np.uint16)


@pytest.mark.parametrize("bands", [2, 4, 7, 13])
@pytest.mark.parametrize("dtype", [np.uint16, np.int16, np.float32])
@pytest.mark.parametrize("layout", ["contig", "separate"])
def test_depth_and_bands_are_kept(read, deep, bands, dtype, layout):
    values = deep[..., :bands].astype(dtype)
    stored = values if layout == "contig" else np.moveaxis(values, 2, 0)
    settings = {"photometric": "minisblack", "planarconfig": layout, "compression": "zlib"}
    np.testing.assert_array_equal(read(tiff(stored, **settings)), [values])


def test_twelve_packed_bits(read, deep):
    stored = tiff(deep[..., :3], photometric="rgb", bitspersample=12)
    np.testing.assert_array_equal(read(stored), [deep[..., :3]])


def test_a_fourth_band_is_not_alpha(read, deep):
    near_infrared = deep[..., :4]
    tagged_as_alpha = tiff(near_infrared, photometric="rgb")
    np.testing.assert_array_equal(read(tagged_as_alpha), [near_infrared])
    as_bytes = near_infrared.astype(np.uint8)
    unspecified = tiff(as_bytes, photometric="rgb", extrasamples=["unspecified"])
    np.testing.assert_array_equal(read(unspecified), [as_bytes])


def test_white_is_zero_and_palettes(read, pixels):
    grey = pixels[0, ..., :1]
    np.testing.assert_array_equal(read(tiff(grey[..., 0], photometric="miniswhite")), [255 - grey])
    buffer, indexed = io.BytesIO(), Image.fromarray(pixels[0]).quantize(16)
    indexed.save(buffer, "TIFF")
    np.testing.assert_array_equal(read(buffer.getvalue()), [indexed.convert("RGB")])


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_stacks_follow_their_axes(read, rng, kind):
    values = rng.integers(0, 4096, (5, 2, 8, 9), dtype=np.uint16)
    frames = read(tiff(values, metadata={"axes": "ZCYX"}, **{kind: True}))
    np.testing.assert_array_equal(frames, np.moveaxis(values, 1, 3))


@pytest.mark.parametrize("save", [tiff, lambda v: tiff(v, metadata=None), npy])
def test_an_unnamed_stack_needs_the_option_that_settles_it(read, rng, save):
    pages = rng.integers(0, 4096, (6, 16, 16), dtype=np.uint16)
    with pytest.raises(UnreadableError, match=r"6 pages.*--stack bands or --stack images"):
        read(save(pages))
    np.testing.assert_array_equal(read(save(pages), stack="images"), pages[..., None])
    np.testing.assert_array_equal(read(save(pages), stack="bands"), [np.moveaxis(pages, 0, 2)])


@pytest.mark.parametrize("save", [tiff, npy])
def test_an_array_saved_with_bands_last_is_one_image(read, rng, save):
    values = rng.integers(0, 4096, (16, 16, 13), dtype=np.uint16)
    np.testing.assert_array_equal(read(save(values)), [values])


def test_a_thumbnail_is_not_another_image(read, pixels):
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        writer.write(pixels[0], metadata=None)
        writer.write(pixels[0, ::3, ::3], subfiletype=1, metadata=None)
    np.testing.assert_array_equal(read(buffer.getvalue()), pixels[:1])


def test_gdal_marks_no_data(read):
    values = np.array([[0, 7], [65535, 9]], dtype=np.uint16)
    (frame,) = read(tiff(values, extratags=[(42113, "s", 0, "65535")]))
    np.testing.assert_array_equal(frame[..., 0], [[0, 7], [np.nan, 9]])


@pytest.mark.parametrize("share", [0.02, 0.5, 0.95])
def test_a_cut_stack_does_not_pass_for_a_shorter_one(read, pixels, share):
    buffer = io.BytesIO()
    first, *rest = map(Image.fromarray, pixels[:4])
    first.save(buffer, "TIFF", save_all=True, append_images=rest)
    whole = buffer.getvalue()
    np.testing.assert_array_equal(read(whole), pixels[:4])
    with pytest.raises(UnreadableError):
        read(whole[: int(share * len(whole))])


def test_too_many_bands_are_refused(read):
    with pytest.raises(UnreadableError, match="513 bands, over the limit of 512"):
        read(npy(np.zeros((4, 4, 513), np.uint8)), stack="bands")


@pytest.mark.parametrize(
    ("dtype", "mark", "stored"),
    [
        ("f4", "-3.4028234663852886e+38", np.finfo("f4").min),
        ("f4", "-32767.1", -32767.1),
        ("f8", "-1.7976931348623157e+308", np.finfo("f8").min),
        ("i2", "-32768.0", -32768),
        ("u1", "255", 255),
        ("u2", "-9999", None),
        ("u2", "nan", None),
    ],
)
def test_the_mark_for_no_data_never_erases_real_zeros(read, dtype, mark, stored):
    values = np.array([[0, 7], [stored or 5, 9]], dtype)
    (frame,) = read(tiff(values, extratags=[(42113, "s", 0, mark)]))
    np.testing.assert_array_equal(frame.ravel(), [0, 7, np.nan if stored else 5, 9])


def test_in_8_bits_only_a_whole_pixel_is_no_data(read):
    values = np.array([[[0, 0, 0], [255, 0, 0]]], np.uint8)
    (frame,) = read(tiff(values, photometric="rgb", extratags=[(42113, "s", 0, "0")]))
    np.testing.assert_array_equal(frame[0], [[np.nan] * 3, [255, 0, 0]])


def test_near_infrared_is_data_unless_the_encoder_has_three_bands(read, pixels):
    values = np.dstack([pixels[0], pixels[1, ..., 0].clip(1, 254)])
    stored = tiff(values, photometric="rgb", extrasamples=["unassalpha"])
    np.testing.assert_array_equal(read(stored), [values])
    (as_before,) = decode(stored, DecodeSpec(16, 3))
    np.testing.assert_array_equal(as_before.pixels, on_white(values, 255))
    assert "near infrared" in as_before.notice
    values[0, 0, 3] = 255
    assert read(tiff(values, photometric="rgb", extrasamples=["unassalpha"]))[0].shape[2] == 3
    scale = [(33550, "d", 3, (1, 1, 0))]  # A sensor may saturate.
    assert read(tiff(values, photometric="rgb", extratags=scale))[0].shape[2] == 4


def test_an_aperio_slides_thumbnail_is_passed_over(read, pixels):
    buffer, about = (
        io.BytesIO(),
        {"description": "Aperio Image Library v12\n|MPP = 0.5", "metadata": None},
    )
    with tifffile.TiffWriter(buffer) as writer:
        writer.write(pixels[0], tile=(16, 16), **about)
        writer.write(pixels[0, ::2, ::2], **about)
    np.testing.assert_array_equal(read(buffer.getvalue()), pixels[:1])


def write_ome_set(folder, planes):
    """`planes` is (Z, C, H, W). Each gets a file, which describes them all."""
    places = list(np.ndindex(planes.shape[:2]))
    uuid = "urn:uuid:00000000-0000-4000-8000-0000000000{}{}".format
    links = "".join(
        f'<TiffData FirstZ="{z}" FirstC="{c}" FirstT="0" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{z}{c}.ome.tif">{uuid(z, c)}</UUID></TiffData>'
        for z, c in places
    )
    sizes = 'SizeZ="{}" SizeC="{}" SizeY="{}" SizeX="{}" SizeT="1"'.format(*planes.shape)
    for z, c in places:
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="{uuid(z, c)}"><Image ID="Image:0"><Pixels ID="Pixels:0" Type="uint16" '
            f'DimensionOrder="XYCZT" {sizes}>{links}</Pixels></Image></OME>'
        )
        tifffile.imwrite(folder / f"{z}{c}.ome.tif", planes[z, c], description=xml, metadata=None)


@pytest.mark.parametrize("bands", [1, 2])
def test_each_plane_of_an_ome_set_is_read_once(rng, tmp_path, bands):
    planes = rng.integers(1, 4096, (3, bands, 8, 8), dtype=np.uint16)
    write_ome_set(tmp_path, planes)

    def images():
        return ImageCache(open_contents(tmp_path).whole()).decode(DecodeSpec(8, bands))

    np.testing.assert_array_equal(images().pixels, np.moveaxis(planes, 1, 3))
    (tmp_path / f"1{bands - 1}.ome.tif").unlink()
    np.testing.assert_array_equal(images().pixels, np.moveaxis(planes[[0, 2]], 1, 3))
    assert len(images().index.unreadable) == bands - 1
