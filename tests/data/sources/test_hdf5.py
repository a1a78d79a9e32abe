import h5py
import numpy as np
import pytest

import neural_harmonics as nh
from neural_harmonics.data.opening import open_contents

LABELS = [0, 1, 2, 1]


@pytest.fixture
def write(tmp_path, pixels):
    """Write a file beside one that holds the pixels. The folder above has such a file too."""

    def write(name, **items):
        (path := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(path, "a") as file:
            for key, item in items.items():
                if isinstance(item, h5py.VirtualLayout):
                    file.create_virtual_dataset(key, item)
                else:
                    file[key] = item
        return path

    for name in ("part.h5", "../outside.h5", ".hidden.h5"):
        write(name, raw=pixels[:4])
    return write


def virtual(file, key="raw", rows=4):
    layout = h5py.VirtualLayout((rows, 16, 16, 3), np.uint8)
    layout[:4] = h5py.VirtualSource(str(file), key, (4, 16, 16, 3))
    return layout


def external(file, key="raw"):
    return h5py.ExternalLink(str(file), key)


@pytest.mark.parametrize("link", [external, virtual])
@pytest.mark.parametrize("file", ["part.h5", "{}/data/part.h5", "{}/moved/part.h5"])
def test_an_array_in_a_file_beside_is_read(write, link, file, tmp_path, pixels, decoded):
    path = write("a.h5", images=link(file.format(tmp_path)), labels=LABELS)
    for data in (path, path.parent):
        source = open_contents(data).whole()
        np.testing.assert_array_equal(decoded(source).pixels, pixels[:4])
        assert path.with_name("part.h5") in source.files  # So the cache sees it change.


def test_links_within_a_file_give_names_and_splits(write, pixels):
    stored = {"v1/a/x": pixels[:4], "v1/a/y": LABELS, "v1/b/data": pixels[:2]}
    links = {"train": "/v1/a", "x_test": "v1/b/data", "v1/loop": "/", "old": "/gone", "me": "me"}
    path = write("a.h5", **stored, **{key: h5py.SoftLink(to) for key, to in links.items()})
    splits = open_contents(path).splits
    assert {name: len(source.ids) for name, source in splits.items()} == {"train": 4, "test": 2}
    assert splits["train"].labels() == ["0", "1", "2", "1"]
    assert len(nh.Dataset(write("b.h5", data=pixels, images=h5py.SoftLink("data")))) == 24


@pytest.mark.parametrize("link", [external, virtual])
@pytest.mark.parametrize(
    ("file", "key", "cause"),
    [
        ("gone.h5", "raw", "gone.h5, which is missing"),
        ("part.h5", "gone", "where there is nothing"),
        ("../outside.h5", "raw", "outside.h5, outside"),
        ("{}/outside.h5", "raw", "outside.h5, outside"),
        (".hidden.h5", "raw", "hidden.h5, outside"),
        ("relay.h5", "linked", "outside.h5, outside"),
        ("relay.h5", "soft", "outside.h5, outside"),
        ("relay.h5", "virtual", "outside.h5, outside"),
    ],
)
def test_an_array_that_is_not_in_the_folder_is_refused(write, link, file, key, cause, tmp_path):
    relays = {"linked": external("../outside.h5"), "virtual": virtual("../outside.h5")}
    write("relay.h5", **relays, up=external("../outside.h5", "/"), soft=h5py.SoftLink("/up/raw"))
    with pytest.raises(nh.HarmonicsError, match=rf"a\.h5\[images\]: .*{cause}"):
        open_contents(write("a.h5", images=link(file.format(tmp_path), key)))


def test_what_would_give_blank_images_or_an_unclear_error_is_named(write, tmp_path, pixels):
    with pytest.raises(nh.HarmonicsError, match="row 4 has no source"):
        open_contents(write("a.h5", images=virtual("part.h5", rows=6)))
    layout = h5py.VirtualLayout(shape := (6, 16, 16, 3), np.uint8)
    layout[:] = h5py.VirtualSource("part.h5", "raw", shape)[:6]
    with pytest.raises(nh.HarmonicsError, match=r"part\.h5 is too short"):
        open_contents(write("b.h5", images=layout))
    pixels.tofile(raw := tmp_path / "pixels.raw")
    for settings, cause in [
        ({"external": str(raw)}, "the raw file"),
        ({"compression": 399, "allow_unknown_filter": True}, "filter 399.*hdf5plugin"),
    ]:
        with h5py.File(path := tmp_path / f"{cause[:3]}.h5", "w") as file:
            file.create_dataset("images", pixels.shape, np.uint8, **settings)
        with pytest.raises(nh.HarmonicsError, match=cause):
            open_contents(path)
