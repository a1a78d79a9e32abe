"""`harmonics suggest`."""

from collections import Counter
from typing import Annotated, Any

from neural_harmonics.data.dataset import Data, Labels, sample
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.labels.joining import apply_tables, listed_ids
from neural_harmonics.data.labels.sheet import LabelSheet
from neural_harmonics.data.labels.table import PathTable
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.base import Subset
from neural_harmonics.display.pictures import read_pictures
from neural_harmonics.errors import require
from neural_harmonics.features.suggesting import suggest_among
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.models.economy import economical
from neural_harmonics.models.opening import EncoderLike, EncoderOptions, open_encoder
from neural_harmonics.options import validate_arguments
from neural_harmonics.pipeline.earlier import earlier_head, new_rows
from neural_harmonics.pipeline.opening import divide_options


@validate_arguments
def suggest(
    run: EncoderLike,
    data: Data,
    out: PathLike | None = None,
    *,
    count: int,
    labels: Labels | None = None,
    random: bool = False,
    max_images: int = 5000,
    overwrite: bool = False,
    seed: int = 0,
    **options: Annotated[Any, EncoderOptions, DataOptions, ReadOptions],
) -> list[str]:
    """Choose the images that are most worth labelling, and write a sheet to fill in.

    The first are typical of the different kinds of image. With labels, the next are chosen where
    the classifier is in doubt. If `run` has a classifier, images that are new to it and unlike its
    own come first. Filled in, the sheet is a table for fit's --labels.

    Args:
        run: A run's folder, or a published model: a timm name, a Hugging Face repository or a
            folder laid out like one. From Python, also an `Encoder`.
        data: Images in any form that fit takes. None is chosen from a test split.
        out: A .csv or .tsv file, or a .xlsx file, which also shows each new image. From Python it
            may be left out.
        count: How many images to add.
        labels: The sheet so far, or any table of labels. Its rows are kept in `out`.
        random: Draw the images at random. They teach less, but narrow the score's interval.
        max_images: Choose among a random sample of at most this many images.
        overwrite: Replace `out` if it exists.
        seed: Fixes that sample, and any random draw.
        **options: Those of the encoder, such as `image_size`, and those of `Dataset`.

    Returns:
        The paths of the new rows, the most useful first.
    """
    require(count >= 1, "count", count, "1 or more")
    require(max_images >= count, "max_images", max_images, f"at least the count of {count:,}")
    require(seed >= 0, "seed", seed, "0 or more")
    dataset, of_encoder = divide_options(data, labels, options)
    require(len(dataset.tables) <= 1, "labels", labels, "one table")
    file, images = next(iter(dataset.tables), None), dataset.without_tables()
    encoder = open_encoder(run, of_encoder)
    stated = dataset.stated(encoder.reading)
    sheet = None if out is None else LabelSheet(out, file, stated, overwrite, images.inputs)
    encoder, opened = encoder.open(images, is_quiet=True)
    contents, table = opened.contents, sheet.table if sheet else file and PathTable(file, stated)
    listed = listed_ids(table, contents) if table else set()
    images.announce(
        contents := apply_tables([table], contents, None, stated)[0] if table else contents
    )

    source = contents.for_training()
    known = source.labels() if dataset.has_given_labels else [None] * len(source.ids)
    first = [row for row, name in enumerate(source.ids) if known[row] or name in listed]
    earlier = None if random else earlier_head(encoder)
    rows = sample(
        source, max_images, seed, [*first, *new_rows(earlier, source.ids, max_images, seed)]
    ).tolist()
    found = economical(encoder, source).extractor().extract(Subset.of_rows(source, rows))
    candidates = {source.ids[row]: known[row] for row in rows}
    chosen = suggest_among(
        found, candidates, {source.ids[row] for row in first}, count, random, seed, earlier
    )
    if sheet:
        pictures = read_pictures(found, chosen.images) if sheet.shows_pictures else []
        sheet.write(chosen.ids, chosen.reasons, pictures)
        kinds = " and ".join(f"{n:,} {reason}" for reason, n in Counter(chosen.reasons).items())
        cells = "labels and groups" if table and "group" in table.columns else "labels"
        logger.info(
            f"Wrote {kinds} images to {sheet.path}. Fill in their "
            f"{cells}, then run fit with --labels {sheet.path}"
            f"{' and the same options' * bool(options)}."
        )
    return chosen.ids
