"""`harmonics inspect`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from neural_harmonics.augment.presets import resolve_augmentation
from neural_harmonics.data.dataset import Data, Dataset, Labels
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.summary import DatasetSummary, summarise_dataset
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import PathLike, cache_root
from neural_harmonics.options import convert
from neural_harmonics.tables.writing import output_path


def inspect(
    data: Data,
    *,
    labels: Labels | None = None,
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
        **reading: Those of `Dataset`, such as `tile` and `exclude`.

    Returns:
        What `--json` prints. `["images"]` is a count, and `["unreadable"]` a list.
    """
    dataset = Dataset.of(data, labels, **reading)
    augmentation = (
        augment
        if callable(augment)
        else resolve_augmentation(convert("augment", augment or {}, str | dict[str, Any]))
    )
    draw = convert("draw", draw, bool)
    sheet = output_path(
        out or cache_root() / "views.png", [".png"], overwrite or out is None, inputs=dataset.inputs
    )
    contents, how = dataset.open().contents, dataset.decoding(ReadOptions())
    if out and (folder := Path(contents.name)).resolve() in sheet.resolve().parents:
        raise HarmonicsError(f"{sheet} would be taken for data. Choose an --out outside {folder}.")
    contents.require_apart(sheet if out else None)
    summary, index = summarise_dataset(contents, how)
    if index.rows and (draw or out):
        from neural_harmonics.training.contact_sheet import draw_contact_sheet  # It needs torch.

        draw_contact_sheet(sheet, contents.whole(), index.rows, how, augmentation)
        summary["contact_sheet"] = str(sheet)
    return summary
