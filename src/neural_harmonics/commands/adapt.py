"""`harmonics adapt`."""

import copy
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from neural_harmonics.augment.presets import MILD, resolve_augmentation
from neural_harmonics.augment.views import ViewMaker
from neural_harmonics.classify.selection import Labelled
from neural_harmonics.classify.splits import Rows, linked
from neural_harmonics.data.cache import CachedImages, ImageCache
from neural_harmonics.data.formats.common import StackAs
from neural_harmonics.data.labels.joining import Tables, open_labelled
from neural_harmonics.data.opening import Data
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.resizing import Fit
from neural_harmonics.data.sources.base import Source, Subset, labels_if_readable
from neural_harmonics.display.page import conclude
from neural_harmonics.display.pictures import LARGEST_PICTURE
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.features.cache import cache_for
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.features.precision import Precision
from neural_harmonics.files import PathLike
from neural_harmonics.hardware import fork_rng, tuned_for_throughput
from neural_harmonics.logs import logger, silenced, warn_on_failure
from neural_harmonics.metrics.graphs import Reference
from neural_harmonics.models.adaptation import (
    FEWEST_IMAGES,
    MOST_IMAGES,
    Adaptation,
    Summaries,
    distinct_rows,
)
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.opening import (
    EncoderLike,
    as_encoders,
    claim_run,
    is_same_model,
    start_run,
)
from neural_harmonics.models.sets import features_beside
from neural_harmonics.models.storage import save_encoder
from neural_harmonics.options import validate_arguments
from neural_harmonics.runs.files import (
    ADAPTATION_FILE,
    ENCODER_FILE,
    GALLERY_FILE,
    UNTRAINED_FILE,
    write_record,
)
from neural_harmonics.runs.history import RunHistory
from neural_harmonics.training.monitor.gallery import build_gallery
from neural_harmonics.training.monitor.measures import SampleOutputs
from neural_harmonics.training.monitor.sample import (
    FEWEST_LABELS,
    Sample,
    draw_rows,
    usable_classes,
)

_IMAGES_SHOWN, _PICTURES_AT_ONCE = 320, 32


@validate_arguments
def adapt(
    model: EncoderLike,
    data: Data,
    out: PathLike,
    *,
    labels: Tables | None = None,
    augment: str | dict[str, Any] | None = None,
    against: EncoderLike | None = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
    stack: StackAs | None = None,
    max_megapixels: float | None = None,
    image_size: int | None = None,
    fit: Fit | None = None,
    precision: Precision | None = None,
    **options: Annotated[Any, DataOptions],
) -> Encoder:
    """Adapt a published model to your images, by one exact solve and no training.

    It tries several kinds of view and strengths of levelling, and keeps the best. If none is shown
    to help, the run holds the model as it was.

    Args:
        model: A timm name, a Hugging Face repository, a folder laid out like one, or a run's
            folder. From Python, also an encoder that is already open, which is left unchanged.
        data: Images in any form that train takes. They need no labels. Of a large set, a random
            2,048 are read, and none from a test split.
        out: The run's folder, for the encoder and its report.
        labels: A table with a path and a label column, which may cover only some of the images.
            Labels, from here or from the data, serve only to choose among the candidates.
        augment: A preset, or a mapping of strengths, as for train. Only its views are then tried.
        against: A better published model, such as facebook/dinov2-small for a ResNet. Agreement
            with it then chooses among the candidates. It needs 100 images.
        overwrite: Replace a run that `out` already holds.
        seed: Fixes which images are read, and their views.
        device: auto, cpu, cuda or cuda:N.
        stack: What a file's pages or frames are: bands or images.
        max_megapixels: The largest image to read.
        image_size: The side of the images that every published model sees. By default, its own.
        fit: How images become square in place of the makers' way: stretch, crop or pad.
        precision: float32, or bfloat16 where the hardware has it and the features agree. The run
            keeps it as its default. By default, the model's.
        **options: `tile`, `exclude`, `label_column` and the other options that describe `data`.

    Returns:
        The adapted encoder, whose features are as wide as the model's.
    """
    require(seed >= 0, "seed", seed, "0 or more")
    name = augment if isinstance(augment, str) else "custom"
    augmentations = MILD if augment is None else {name: resolve_augmentation(augment)}
    folder = claim_run(out, overwrite, model, against)
    start, *judges = as_encoders([model, against] if against else [model], device, image_size, fit)
    if judges and is_same_model(start, *judges):
        raise HarmonicsError(
            f"--against names {start.name} itself, which would always agree best with itself as it "
            "is. Leave it out, or name a better model."
        )
    reading: dict[str, Any] = {"stack": stack, "max_megapixels": max_megapixels}
    chosen, how = start.options_for(options, **reading)
    dataset = open_labelled(data, labels, chosen, how).dataset.announced()
    dataset.require_apart(folder.path)
    source = dataset.for_training()
    start = start.for_images(source, **reading)
    start = copy.deepcopy(start) if start is model else start
    encoder, rng = _backbone_of(start, precision, reading), np.random.default_rng(seed)
    encoder.remembered = chosen.remembered(dataset.bands)

    images, rows = _read_sample(encoder, source, rng)
    labelled = _labelled(images, rows)
    if labels is not None and not len(labelled.rows):
        logger.warning(
            f"The labels are too few to choose by. That takes {FEWEST_LABELS}, in classes of two "
            "images or more."
        )
    logger.info(
        f"Adapting {start.name} at {encoder.preprocessing.size} px to {len(rows):,} images"
        + (f", of which {len(labelled.rows):,} have a label." if len(labelled.rows) else ".")
    )
    reference = None
    if judges:
        with cache_for(against) as cache:
            judge = judges[0].for_images(source, **reading)
            extractor = FeatureExtractor(judge, cache=cache, precision=precision, **reading)
            reference = Reference(features_beside(images, extractor)[rows])
    kinds = {name: ViewMaker(strength, encoder.device) for name, strength in augmentations.items()}
    with cache_for(model) as cache, fork_rng(encoder.device), tuned_for_throughput(encoder.device):
        summaries = Summaries.compute(start, images, rows, kinds, precision, rng, cache)
    adaptation = Adaptation.solve(encoder, summaries, labelled, seed, reference)

    with folder:
        encoder.run = run = start_run(folder, start)
        named = {"against": judges[0].name if judges else None}
        write_record(run / ADAPTATION_FILE, adaptation.to_record() | named)
        if adaptation.choice:
            save_encoder(encoder, run / UNTRAINED_FILE)
        adaptation.apply(encoder)
        encoder.harmonics = adaptation.harmonics()
        save_encoder(encoder, run / ENCODER_FILE)
        with warn_on_failure("Choosing the report's pictures"), fork_rng(encoder.device):
            shown, views = rows[:_IMAGES_SHOWN], kinds[adaptation.chosen.views]
            side = min(encoder.preprocessing.size, LARGEST_PICTURE)
            sample = Sample.of_rows(encoder, images, shown, views, side, _PICTURES_AT_ONCE, rng)
            gallery = build_gallery(
                encoder, sample, *(SampleOutputs(x, x) for x in adaptation.outputs(len(shown)))
            )
            write_record(run / GALLERY_FILE, gallery)
        with warn_on_failure("Writing the report"):
            conclude(RunHistory.read(run))
    return encoder


def _backbone_of(start: Encoder, precision: Precision | None, reading: dict[str, Any]) -> Encoder:
    """The same network with no projector. It remembers how these images are read."""
    if start.backbone_config.needs_module:
        raise HarmonicsError(f"{start.name} is your own module, and adapt could not store it.")
    how = start.preprocessing
    how = replace(how, reading=how.decode_spec(**reading).reading)
    encoder = Encoder(start.backbone, start.backbone_config, [start.num_features], how)
    encoder.default_precision = precision or start.default_precision
    return encoder.to(start.device).eval()


def _read_sample(
    encoder: Encoder, source: Source, rng: np.random.Generator
) -> tuple[CachedImages, Rows]:
    """Decode some of the files. Return their images, and the distinct ones in random order."""
    part = Subset.of_rows(source, draw_rows(labels_if_readable(source), MOST_IMAGES, rng))
    extractor = FeatureExtractor(encoder)
    images = ImageCache(part).decode(extractor.spec)
    extractor.check(part, images.index)
    distinct = distinct_rows(images, rng)
    if len(distinct) < FEWEST_IMAGES:
        raise HarmonicsError(
            f"adapt needs at least {FEWEST_IMAGES} different images, and {source.name} has "
            f"{len(distinct)}. Use the model as it is."
        )
    return images, distinct[:MOST_IMAGES]


def _labelled(images: CachedImages, rows: Rows) -> Labelled:
    with silenced():  # `_read_sample` has warned of labels that cannot be read.
        labels = labels_if_readable(images.source)
    files = np.asarray(images.index.rows)[rows].tolist()
    known, classes = usable_classes([labels[file] for file in files])
    groups = images.source.groups()
    return Labelled(known, classes, linked([groups[file] for file in files], files)[known])
