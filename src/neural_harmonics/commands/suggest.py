"""`harmonics suggest`."""

from typing import Annotated, Any

import numpy as np

from neural_harmonics.classify.suggesting import doubts_of, herd
from neural_harmonics.data.formats.common import StackAs
from neural_harmonics.data.labels.joining import apply_tables, listed_ids
from neural_harmonics.data.labels.sheet import LabelSheet
from neural_harmonics.data.labels.table import RANDOM
from neural_harmonics.data.opening import Data, open_contents
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.resizing import Fit
from neural_harmonics.data.sources.base import Subset
from neural_harmonics.display.pictures import read_pictures
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.features.cache import cache_for
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.features.precision import Precision
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.models.opening import EncoderLike, as_encoder
from neural_harmonics.models.sets import sample_rows
from neural_harmonics.options import validate_arguments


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
    sheet = LabelSheet(out, labels, stated, overwrite, inputs=[data])
    table, path = sheet.table, sheet.path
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
    pictures = []
    if sheet.shows_pictures:
        pictures = read_pictures(extractor, found.source, found.index, images[chosen].tolist())
    sheet.write(ids, reason, pictures)
    logger.info(
        f"Wrote {len(ids):,} {reason} images to {path}. Fill in their labels, then run probe with "
        f"--labels {path}{' and the same options' * bool(options)}."
    )
    return ids


def _candidates(files: np.ndarray, digests: np.ndarray, is_listed: np.ndarray) -> np.ndarray:
    """The first image of each file, since a label is a file's, and of copies a listed one."""
    firsts = np.unique(files, return_index=True)[1]
    firsts = firsts[np.argsort(~is_listed[firsts], kind="stable")]
    return np.sort(firsts[np.unique(digests[firsts], return_index=True)[1]])
