"""The files of `predict --heatmaps`, and the colours that show heat on a picture."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from pathlib import Path, PurePath
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance

from neural_harmonics.array_types import Floats
from neural_harmonics.data.formats.opening import RawImage
from neural_harmonics.data.placing import placed
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.sources.base import Subset
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.display.pictures import whole_pictures
from neural_harmonics.errors import HarmonicsError, counted
from neural_harmonics.features.features import Features
from neural_harmonics.files import PathLike, nearest_existing, require_writable
from neural_harmonics.logs import logger, progress_bar
from neural_harmonics.threads import threaded_map

_SUFFIXES = ".png", ".npy"
_LONGEST_SIDE, _FILES_AT_ONCE = 1024, 32
# Heat is a share of the threshold. One scale serves all images, so a good one looks calm.
_HEATS = 0.75, 1.0, 1.25
_COLOURS = (255, 220, 0, 0), (255, 140, 0, 110), (230, 0, 40, 170)
# In full colour, a rusty spot would pass for heat.
_SATURATION = 0.25
_LEVELS = np.linspace(_HEATS[0], _HEATS[-1], 256)
_PALETTE = np.column_stack([np.interp(_LEVELS, _HEATS, band) for band in np.transpose(_COLOURS)])


def heated(picture: NDArray[np.uint8], heat: Floats) -> NDArray[np.uint8]:
    """Lay colours on an RGB picture. `heat` covers all of it, at any resolution."""
    share = (np.nan_to_num(heat) - _HEATS[0]) / (_HEATS[-1] - _HEATS[0])
    base = ImageEnhance.Color(Image.fromarray(picture)).enhance(_SATURATION)
    levels = Image.fromarray(255 * share).resize(base.size, Image.Resampling.BILINEAR).convert("L")
    levels.putpalette(_PALETTE.astype(np.uint8).tobytes(), "RGBA")
    base.paste(colours := levels.convert("RGBA"), mask=colours)
    return np.asarray(base)


def to_its_peak(values: Floats, grid: Floats) -> Floats:
    """The heat whose colours run from zero to the grid's largest value."""
    return _HEATS[0] + (_HEATS[-1] - _HEATS[0]) / max(float(grid.max()), 1e-6) * values


@dataclass(frozen=True)
class HeatmapWriter:
    folder: Path
    contents: Contents
    overwrite: bool

    @classmethod
    def plan(cls, out: PathLike, contents: Contents, overwrite: bool) -> Self:
        """Refuse the files before the work, as far as their names are known."""
        folder, root = Path(out).expanduser(), Path(contents.name)
        if folder.exists() and not folder.is_dir():
            raise HarmonicsError(f"{folder} is a file. Give --heatmaps a folder.")
        if root.is_dir() and folder.resolve().is_relative_to(root.resolve()):
            raise HarmonicsError(
                f"Pictures in {folder} would be taken for data. Choose --heatmaps outside {root}."
            )
        require_writable(folder, "Choose another --heatmaps.")
        (writer := cls(folder, contents, overwrite))._paths(contents.whole().ids)
        return writer

    @contextmanager
    def writing(
        self, found: Features, how: Preprocessing, grids: Floats, threshold: float | None = None
    ) -> Iterator[None]:
        """Write every file aside. They all take their places if the block succeeds.

        With no `threshold`, each picture's colours run from zero to its own peak.
        """
        paths, rows = self._paths(found.ids), found.index.rows
        images = ([*each] for _, each in groupby(range(len(rows)), rows.__getitem__))
        files = zip(Subset.of_rows(found.source, rows).images(), images, strict=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=nearest_existing(self.folder)) as aside:
            write = partial(_write, Path(aside), how, grids, threshold)
            with threaded_map(len(rows)) as run, progress_bar() as bar:
                counter = bar.add_task("Drawing heat maps", total=len(rows))
                while part := [*islice(files, _FILES_AT_ONCE)]:
                    bar.advance(counter, sum(run(write, *zip(*part, strict=True))))
            yield
            for image, path in enumerate(paths):
                path.parent.mkdir(parents=True, exist_ok=True)
                for suffix in _SUFFIXES:
                    Path(aside, f"{image}{suffix}").replace(f"{path}{suffix}")
        logger.info(f"Wrote {counted(len(paths), 'heat map')} to {self.folder}.")

    def _paths(self, ids: Sequence[str]) -> list[Path]:
        """Each lacks its suffix. An absolute id keeps all of its folders, below ours."""
        paths = [self.folder / (name := PurePath(i)).relative_to(name.anchor) for i in ids]
        home, owners, taken = self.folder.resolve(), dict[str, str](), list[Path]()
        for parent, image_id in {
            path.parent: i for path, i in zip(paths, ids, strict=True)
        }.items():
            if not parent.resolve().is_relative_to(home):
                raise HarmonicsError(
                    f"The heat map of {image_id} would lie outside {self.folder}. Name the images "
                    "by absolute paths, or give their folder, and remove any link in --heatmaps."
                )
        for path, image_id in zip(paths, ids, strict=True):
            # Some disks do not tell capitals from small letters.
            if (key := str(path).casefold()) in owners:
                raise HarmonicsError(
                    f"{owners[key]} and {image_id} would share a heat map. Rename or drop one."
                )
            owners[key] = image_id
            taken += filter(Path.exists, (Path(f"{path}{suffix}") for suffix in _SUFFIXES))
        if taken:
            self._require_replaceable(taken)
        return paths

    def _require_replaceable(self, taken: list[Path]) -> None:
        inputs = {file.resolve() for part in self.contents.splits.values() for file in part.files}
        for path in taken:
            if path.is_dir() or path.resolve() in inputs:
                raise HarmonicsError(f"A heat map would replace {path}. Choose another --heatmaps.")
        if not self.overwrite:
            raise HarmonicsError(
                f"{taken[0]} exists. Choose another --heatmaps, or pass --overwrite."
            )


def _write(
    folder: Path,
    how: Preprocessing,
    grids: Floats,
    threshold: float | None,
    stored: RawImage,
    images: list[int],
) -> int:
    for image, (header, picture) in zip(
        images, whole_pictures(stored, how, _LONGEST_SIDE), strict=True
    ):
        size = header.height, header.width
        values = placed(grids[image], *size, how.decode_spec(), is_cubic=threshold is None)
        np.save(folder / f"{image}.npy", values)
        heat = (
            to_its_peak(values, grids[image])
            if threshold is None
            else values / max(threshold, 1e-6)
        )
        drawn = heated(picture, heat.astype(np.float32, copy=False))
        Image.fromarray(drawn).save(folder / f"{image}.png", compress_level=1)
    return len(images)
