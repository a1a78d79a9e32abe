"""`harmonics inspect`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from neural_harmonics.augment.presets import resolve_augmentation
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.labels.joining import Tables, open_labelled
from neural_harmonics.data.opening import Data
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.summary import DatasetSummary, summarise_dataset
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import PathLike, cache_root
from neural_harmonics.options import convert, keywords, validate
from neural_harmonics.tables.writing import output_path


def inspect(
    data: Data,
    *,
    labels: Tables | None = None,
    augment: str | dict[str, Any] | Callable[[Any], Any] = "photos",
    out: PathLike | None = None,
    draw: bool = True,
    overwrite: bool = False,
    **reading: Annotated[Any, ReadOptions, DataOptions],
) -> DatasetSummary:
    """Say what the data holds, and draw the views that training sees.

    Args:
        data: A folder of images, a table of paths, a zip, tar, .npy, .npz, HDF5 or Parquet file,
            or cifar10, cifar100 or fashion-mnist.
        labels: A table with a path and a label, and perhaps a group and a split. It may be
            repeated.
        augment: The augmentation to draw, as for train.
        out: A .png file for the contact sheet, which shows images beside two of their views.
        draw: Without `out`, whether to draw the sheet in the cache folder: true or false. Drawing
            imports torch, so --json turns it off.
        overwrite: Replace `out` if it exists.
        **reading: `stack`, `tile`, `exclude` and the other options that describe `data`.

    Returns:
        What `--json` prints. `["images"]` is a count, and `["unreadable"]` a list.
    """
    given = validate(keywords(ReadOptions) | keywords(DataOptions), reading, "option")
    how = ReadOptions(**{name: given.pop(name) for name in keywords(ReadOptions).keys() & given})
    augmentation = (
        augment
        if callable(augment)
        else resolve_augmentation(convert("augment", augment or {}, str | dict[str, Any]))
    )
    draw = convert("draw", draw, bool)
    sheet = output_path(
        out or cache_root() / "views.png", [".png"], overwrite or out is None, inputs=[data]
    )
    folder = Path(data).expanduser().resolve() if isinstance(data, str | os.PathLike) else None
    if out and folder in sheet.resolve().parents:
        raise HarmonicsError(f"{sheet} would be taken for data. Choose an --out outside {data}.")
    dataset = open_labelled(data, labels, DataOptions(**given), how).dataset
    dataset.require_apart(sheet if out else None)
    summary, index = summarise_dataset(dataset, how)
    if index.rows and (draw or out):
        from neural_harmonics.display.contact_sheet import draw_contact_sheet  # It needs torch.

        draw_contact_sheet(sheet, dataset.whole(), index.rows, how, augmentation)
        summary["contact_sheet"] = str(sheet)
    return summary
