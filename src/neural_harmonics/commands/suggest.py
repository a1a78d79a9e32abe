"""`harmonics suggest`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from neural_harmonics.classify.suggesting import doubts_of, herd
from neural_harmonics.data.formats.common import StackAs
from neural_harmonics.data.labels.joining import apply_tables, listed_ids
from neural_harmonics.data.labels.table import CHOSEN_COLUMN, RANDOM, PathTable
from neural_harmonics.data.opening import Data, open_contents
from neural_harmonics.data.options import NO_OPTIONS, DataOptions
from neural_harmonics.data.resizing import Fit
from neural_harmonics.data.sources.base import Subset
from neural_harmonics.display.pictures import read_pictures
from neural_harmonics.errors import HarmonicsError, abbreviate, require
from neural_harmonics.features.cache import cache_for
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.features.precision import Precision
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger, silenced
from neural_harmonics.models.opening import EncoderLike, as_encoder
from neural_harmonics.models.sets import sample_rows
from neural_harmonics.options import validate_arguments
from neural_harmonics.tables.sheets import SHEET_SUFFIXES, sheet_titles, write_sheet
from neural_harmonics.tables.writing import output_path, unguarded


@validate_arguments
def suggest(
    run: EncoderLike,
    data: Data,
    out: PathLike,
    *,
    count: int,
    labels: PathLike | None = None,
    random: bool = False,
    max_images: int = 5000,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
    stack: StackAs | None = None,
    max_megapixels: float | None = None,
    image_size: int | None = None,
    fit: Fit | None = None,
    precision: Precision | None = None,
    **options: Annotated[Any, DataOptions],
) -> list[str]:
    """Choose the images that are most worth labelling, and write a sheet to fill in.

    The first are typical of the different kinds of image. With labels, the next are chosen where
    the classifier is in doubt. Filled in, the sheet is a table for probe's --labels.

    Args:
        run: A run's folder, or a published model: a timm name, a Hugging Face repository or a
            folder laid out like one. From Python, also an encoder that is already open.
        data: Images in any form that train takes. None is chosen from a test split.
        out: A .csv or .tsv file, or a .xlsx file, which also shows each new image.
        count: How many images to add.
        labels: The sheet so far, or any table of labels. Its rows are kept in `out`.
        random: Draw the images at random. They teach less, but narrow the score's interval.
        max_images: Choose among a random sample of at most this many images.
        overwrite: Replace `out` if it exists.
        seed: Fixes that sample, and any random draw.
        device: auto, cpu, cuda or cuda:N.
        stack: What a file's pages or frames are: bands or images. By default, as in training.
        max_megapixels: The largest image to read. By default, as in training.
        image_size: For a published model, the side of the images that it sees. By default, its own.
        fit: For a published model, how images become square in place of its makers' way: stretch,
            crop or pad.
        precision: float32, or bfloat16 where the hardware has it and the features agree. By default
            a trained run has float32, and a published or adapted model bfloat16.
        **options: `tile`, `exclude`, `label_column` and the other options that describe `data`.

    Returns:
        The paths of the new rows, the most useful first.
    """
    require(count >= 1, "count", count, "1 or more")
    require(max_images >= count, "max_images", max_images, f"at least the count of {count:,}")
    require(seed >= 0, "seed", seed, "0 or more")
    require(not isinstance(labels, list), "labels", labels, "one table")
    reading: dict[str, Any] = {"stack": stack, "max_megapixels": max_megapixels}
    encoder = as_encoder(run, device, image_size, fit)
    stated, how = encoder.options_for(options, **reading)
    table = None if labels is None else PathTable(Path(labels).expanduser(), stated)
    _require_no_label_lost(Path(out).expanduser(), table, stated)
    path = output_path(out, SHEET_SUFFIXES, overwrite, inputs=[data])
    dataset = open_contents(data, stated.without_columns() if table else stated, how)
    source = (
        (apply_tables([table], dataset, None, stated)[0] if table else dataset)
        .announced()
        .for_training()
    )
    known = source.labels() if table else [None] * len(source.ids)
    named = listed_ids(table, dataset) if table else set()
    listed = (
        {row for row, image_id in enumerate(source.ids) if image_id in named} if named else set()
    )
    encoder = encoder.for_images(source, **reading)

    rows = np.array(sorted({*sample_rows(source, max_images, seed).tolist(), *listed}))
    with cache_for(run) as cache:
        extractor = FeatureExtractor(encoder, precision=precision, cache=cache, **reading)
        found = extractor.extract(Subset.of_rows(source, rows))
    files = rows[np.asarray(found.index.rows)]
    images = _candidates(files, np.asarray(found.index.digests), np.isin(files, list(listed)))
    features, is_listed = found.features[images], np.isin(files[images], list(listed))
    if is_listed.all():
        raise HarmonicsError(f"{labels} lists every distinct image that was read. None is left.")
    if random or len(images) < 3:
        order = np.random.default_rng([seed, len(listed)]).permutation(np.flatnonzero(~is_listed))
        chosen, reason = order[:count], RANDOM
    else:
        doubts = doubts_of(features, [known[file] for file in files[images]], seed)
        chosen = herd(features, np.flatnonzero(is_listed), count, doubts)
        reason = "typical" if doubts is None else "doubtful"
    if len(chosen) < count:
        logger.warning(f"Only {len(chosen):,} images are left that are not near copies of others.")

    ids = [source.ids[file] for file in files[images[chosen]]]
    sheet, pictures = _sheet(table, ids, reason), []
    if path.suffix.lower() == ".xlsx":
        pictures = read_pictures(extractor, found.source, found.index, images[chosen].tolist())
    write_sheet(path, sheet, dict(enumerate(pictures, len(sheet) - len(ids))))
    logger.info(
        f"Wrote {len(ids):,} {reason} images to {path}. Fill in their labels, then run probe with "
        f"--labels {path}{' and the same options' * bool(options)}."
    )
    return ids


def _require_no_label_lost(out: Path, table: PathTable | None, options: DataOptions) -> None:
    def labels_of(sheet: PathTable) -> set[tuple[str, str]]:
        return {
            pair for pair in zip(sheet.cells("path"), sheet.cells("label"), strict=True) if pair[1]
        }

    if out.suffix.lower() == ".xlsx" and len(titles := sheet_titles(out)) > 1:
        raise HarmonicsError(
            f"{out} has several sheets ({abbreviate(titles)}), and only one would be written. "
            "Choose another --out."
        )
    lost: set[tuple[str, str]] = set()
    for stated in (NO_OPTIONS, options):
        # There may be no such file, or it may be no table of labels.
        with silenced(), suppress(HarmonicsError):
            lost = labels_of(PathTable(out, stated))
    if lost := lost - (labels_of(table) if table else set()):
        raise HarmonicsError(
            f"{out} holds {len(lost):,} labels that would be lost. To add to them, pass it as "
            "--labels. Otherwise choose another --out."
        )


def _candidates(files: np.ndarray, digests: np.ndarray, is_listed: np.ndarray) -> np.ndarray:
    """The first image of each file, since a label is a file's, and of copies a listed one."""
    firsts = np.unique(files, return_index=True)[1]
    firsts = firsts[np.argsort(~is_listed[firsts], kind="stable")]
    return np.sort(firsts[np.unique(digests[firsts], return_index=True)[1]])


def _sheet(table: PathTable | None, ids: list[str], reason: str) -> list[list[str]]:
    """The earlier rows, with all their columns, and then the new ones."""
    rows = [table.names, *(row.cells for row in table.rows)] if table else [["path", "label"]]
    if table and table.header_line < 0:
        roles = {column: role for role, column in table.columns.items()}
        rows[0] = [roles.get(column, name) for column, name in enumerate(table.names)]
    columns = table.columns if table else {"path": 0}
    width = max(place + 1 for row in rows for place, cell in enumerate(row) if cell)
    mark = columns.get("chosen", width)
    blank = [""] * max(width, mark + 1)
    rows = [[*map(unguarded, row[:width]), *blank][: len(blank)] for row in rows]
    rows[0][mark] = rows[0][mark] or CHOSEN_COLUMN
    for image_id in ids:
        rows.append(blank.copy())
        rows[-1][columns["path"]], rows[-1][mark] = image_id, reason
    return rows
