import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

import neural_harmonics as nh
from neural_harmonics.classify.task import Example, make_task
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.labels.joining import open_labelled
from neural_harmonics.data.opening import open_contents
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.tiles import Grid

TILING = DataOptions(tile=24)
CORNERS = [(top, left) for top in (0, 24, 26) for left in (0, 24, 46)]
# Far below the scene's size, so that only reading by windows can succeed.
SMALL = ReadOptions(max_megapixels=0.001)


@pytest.fixture
def scene(rng):
    return rng.integers(1, 256, (50, 70, 3), dtype=np.uint8)


def tiles_of(scene):
    return [scene[top : top + 24, left : left + 24] for top, left in CORNERS]


@pytest.mark.parametrize("is_streaming", [False, True])
@pytest.mark.parametrize(
    "layout",
    [
        {"tile": (16, 32), "compression": "zlib", "predictor": True},
        {"tile": (16, 16), "planarconfig": "separate"},
        {"rowsperstrip": 7, "compression": "lzw"},
        {"rowsperstrip": 7, "compression": "zlib", "planarconfig": "separate"},
        {"byteorder": ">"},
        {"planarconfig": "separate", "bigtiff": True},
        {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX"}, "tile": (16, 16)},
    ],
    ids=str,
)
def test_a_tiff_is_read_by_windows(tmp_path, scene, layout, is_streaming):
    deep = scene.astype(np.uint16) * 200
    stored = np.moveaxis(deep, 2, 0) if layout.keys() & {"planarconfig", "ome"} else deep
    tifffile.imwrite(tmp_path / "s.tif", stored, **{"photometric": "rgb", **layout})
    source = open_contents(tmp_path, TILING, SMALL).whole()
    images = ImageCache(source, is_streaming).decode(DecodeSpec(24, 3, reading=SMALL))
    assert list(images.ids) == [f"s.tif@{top},{left}" for top, left in CORNERS]
    np.testing.assert_array_equal(images.pixels[:], tiles_of(deep))


def test_jpeg_tiles_are_as_the_whole_file_decodes(tmp_path, scene, decoded):
    tifffile.imwrite(path := tmp_path / "s.tif", scene, tile=(16, 16), compression="jpeg")
    images = decoded(open_contents(path, TILING).whole(), 24)
    np.testing.assert_array_equal(images.pixels, tiles_of(tifffile.imread(path)))


def test_other_images_are_tiled_too_and_small_ones_stay_whole(tmp_path, scene, save_image, decoded):
    save_image(tmp_path / "a" / "large.png", scene)
    save_image(tmp_path / "b" / "small.png", scene[:24, :24])
    source = open_contents(tmp_path, TILING).whole()
    assert (source.ids[-1], source.labels()) == ("b/small.png", ["a"] * 9 + ["b"])
    np.testing.assert_array_equal(decoded(source, 24).pixels[:9], tiles_of(scene))
    np.testing.assert_array_equal(
        decoded(open_contents(scene[None], TILING).whole(), 24).pixels, tiles_of(scene)
    )


def test_a_turned_photograph_is_tiled_upright(tmp_path, scene, save_image, decoded):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    save_image(tmp_path / "s.webp", np.rot90(scene), exif=exif, lossless=True)
    np.testing.assert_array_equal(
        decoded(open_contents(tmp_path, TILING).whole(), 24).pixels, tiles_of(scene)
    )


def test_joined_bands_are_read_by_windows(tmp_path, scene):
    for band in range(3):
        tifffile.imwrite(tmp_path / f"s_B{band}.tif", scene[..., band], tile=(16, 16))
    source = open_contents(tmp_path, DataOptions(tile=24, band_pattern=r"_B\d"), SMALL).whole()
    images = ImageCache(source).decode(DecodeSpec(24, 3, reading=SMALL))
    np.testing.assert_array_equal(images.pixels, tiles_of(scene))


def test_empty_and_missing_tiles_are_counted(tmp_path, scene):
    scene[:24, :24], scene[:20, 24:48] = 255, 0
    tifffile.imwrite(tmp_path / "s.tif", scene, extratags=[(42113, "s", 0, "0")])
    summary = nh.inspect(tmp_path, tile=24, draw=False)
    assert (summary["images"], summary["unreadable"]) == (7, [])
    assert summary["passed_over"] == {"empty tiles": 1, "tiles that are mostly no data": 1}


@pytest.mark.parametrize("seed", range(10))
def test_tiles_cover_the_scene_and_their_corners_name_them(seed):
    height, width, tile = np.random.default_rng(seed).integers(8, 60, 3).tolist()
    grid, covered = Grid(height, width, tile), np.zeros((height, width), bool)
    corners = {grid.window(number)[:2]: number for number in range(grid.size)}
    for top, left, rows, columns in map(grid.window, range(grid.size)):
        assert covered[top : top + rows, left : left + columns].shape == (rows, columns)
        covered[top : top + rows, left : left + columns] = True
    assert covered.all()
    assert all(grid.number(*corner) == corners.get(corner) for corner in np.ndindex(70, 70))


def test_a_table_labels_tiles_or_whole_scenes(tmp_path, scene, save_image):
    for name in "st":
        save_image(tmp_path / "data" / f"{name}.png", scene)
    (table := tmp_path / "t.csv").write_text('path,label\n"s.png@0,46",a\nt,b\n"data/t.png@0,0",c')
    labels = open_labelled(tmp_path / "data", table, TILING).contents.whole().labels()
    assert labels == [None, None, "a", *[None] * 6, "c", *"b" * 8]
    table.write_text('path,label\n"s.png@0,46",a')
    with pytest.raises(nh.HarmonicsError, match="Pass the --tile"):
        open_labelled(tmp_path / "data", table)


@pytest.mark.parametrize(("scenes", "groups"), [(4, 12), (5, 5)])
def test_scenes_are_groups_where_there_are_enough_and_blocks_otherwise(scenes, groups):
    examples = [Example("ab"[n % 2], f"{s}.tif@0,{n}") for s in range(scenes) for n in range(6)]
    task = make_task(examples, None, 0)
    assert (len(set(task.groups)), task.has_neighbours) == (groups, False)


def test_a_shrunken_scene_gets_a_notice(tmp_path, run, save_image, capsys):
    save_image(tmp_path / "s.png", np.zeros((3000, 3000), np.uint8))
    nh.embed(run, tmp_path / "s.png", tmp_path / "f.npz")
    assert "--tile" in capsys.readouterr().err


def test_one_like_tile_does_not_join_scenes_but_a_copied_scene_does():
    digests = {s: [(s % 5, n) if n else "sea" for n in range(6)] for s in range(6)}
    examples = [
        Example("ab"[n % 2], f"{s}.tif@0,{n}", digest=digests[s][n]) for s, n in np.ndindex(6, 6)
    ]
    assert make_task(examples, None, 0).groups[::6].tolist() == [0, 1, 2, 3, 4, 0]


def test_labels_for_tiles_of_another_size_are_refused(scene, tmp_path):
    (table := tmp_path / "t.tsv").write_text("path\tlabel\n0@0,0\ta\n0@0,16\tb")
    with pytest.raises(nh.HarmonicsError, match="no tile of 24 px"):
        open_labelled(scene[None], table, TILING)
