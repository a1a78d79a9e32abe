"""`harmonics inspect`."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from neural_harmonics.augment.views import Transform, Viewer
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.census import Census, take_census
from neural_harmonics.data.dataset import Data, open_dataset
from neural_harmonics.data.decoding import Layout
from neural_harmonics.data.formats.common import Reading
from neural_harmonics.data.labelling import apply_labels
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.source import Selection, Source
from neural_harmonics.display.pictures import as_rgb, write_contact_sheet
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import PathLike, cache_root
from neural_harmonics.models.scaling import Scaling
from neural_harmonics.options import checked
from neural_harmonics.tables.writing import output_path
from neural_harmonics.training.config import gather_options

_IMAGES_SHOWN = 18
_LARGEST_SHOWN = 112


def inspect(
    data: Data,
    *,
    labels: PathLike | None = None,
    augment: str | dict[str, Any] | Transform = "photos",
    out: PathLike | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Census:
    """Read every image, say what the data holds, and draw pairs of the views that training sees.

    Args:
        data: Anything that `train` takes.
        labels: A table of labels, as for `probe`.
        augment: The augmentation to show, as for `train`.
        out: A .png file for the contact sheet. By default it goes in the cache folder.
        overwrite: Replace `out` if it exists.
        **reading: `stack`, `alpha`, `no_data` or `max_megapixels`, as for `train`.

    Returns:
        What `--json` prints. `["images"]` is a count, and `["unreadable"]` a list.
    """
    how = Reading(**checked(Reading, reading, "option"))
    views = (
        augment if callable(augment) else gather_options(None, {"augment": augment}).augmentation()
    )
    sheet = output_path(out or cache_root() / "views.png", [".png"], overwrite or out is None)
    folder = Path(data).expanduser().resolve() if isinstance(data, str | os.PathLike) else None
    if out and folder in sheet.resolve().parents:
        raise HarmonicsError(f"{sheet} would be taken for data. Choose an --out outside {data}.")
    dataset = open_dataset(data)
    if labels is not None:
        dataset, _ = apply_labels(labels, dataset)
    census, tally = take_census(dataset, how)
    if not tally.rows:
        return {**census, "contact_sheet": None}
    rng = np.random.default_rng(0)
    sample = Selection.of_rows(
        dataset.whole(), rng.permutation(tally.rows)[:_IMAGES_SHOWN].tolist()
    )
    _draw_pairs(sheet, sample, how, Viewer(views, torch.device("cpu")), rng)
    return {**census, "contact_sheet": str(sheet)}


def _draw_pairs(
    path: Path, sample: Source, reading: Reading, viewer: Viewer, rng: np.random.Generator
) -> None:
    cache = ImageCache(sample)
    headers = cache.survey(reading)
    size = min(max(8, headers.side), _LARGEST_SHOWN)
    decoded = cache.decoded_on_one_scale(Layout(size, headers.channels, reading=reading))
    preprocessing = Preprocessing.measure(decoded, size)
    chosen = np.linspace(0, len(decoded.pixels) - 1, min(len(decoded.pixels), _IMAGES_SHOWN))
    images = Scaling(preprocessing).to_unit(
        torch.from_numpy(decoded.pixels[chosen.round().astype(int)])
    )
    with torch.random.fork_rng(devices=[]):
        views = viewer(images, 2, size, rng)
    write_contact_sheet(
        path, as_rgb(torch.cat([images[None], views]), preprocessing).swapaxes(0, 1)
    )
