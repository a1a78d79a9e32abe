"""`harmonics adapt`."""

import copy
from typing import Annotated, Any

from neural_harmonics.augment.presets import MILD, resolve_augmentation
from neural_harmonics.data.dataset import Data, Labels
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.options import DataOptions
from neural_harmonics.display.page import log_verdict
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger, warn_on_failure
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.identity import is_same_model
from neural_harmonics.models.loading import as_encoders
from neural_harmonics.models.opening import EncoderLike, EncoderOptions
from neural_harmonics.options import validate_arguments
from neural_harmonics.pipeline.adapting import Adapted
from neural_harmonics.pipeline.opening import (
    divide_options,
)
from neural_harmonics.pipeline.storing import claim_run, store_run
from neural_harmonics.runs.files import GALLERY_FILE, REPORT_FILE
from neural_harmonics.runs.history import RunHistory


@validate_arguments
def adapt(
    model: EncoderLike,
    data: Data,
    out: PathLike | None = None,
    *,
    labels: Labels | None = None,
    augment: str | dict[str, Any] | None = None,
    against: EncoderLike | None = None,
    overwrite: bool = False,
    seed: int = 0,
    **options: Annotated[Any, EncoderOptions, DataOptions, ReadOptions],
) -> Encoder:
    """Adapt a published model to your images, by one exact solve and no training.

    It tries several kinds of view and strengths of levelling, and keeps the best. If none is shown
    to help, the result is the model as it was.

    Args:
        model: A timm name, a Hugging Face repository, a folder laid out like one, or a run's
            folder. From Python, also an `Encoder`, which is left unchanged.
        data: Images in any form that fit takes. They need no labels. Of a large set, a random
            2,048 are read, and none from a test split.
        out: The run's folder, for the encoder and its report. From Python it may be left out.
        labels: A table with a path and a label column, which may cover only some of the images.
            Labels, from here or from the data, serve only to choose among the candidates.
        augment: A preset, or a mapping of strengths, as for train. Only its views are then tried.
        against: A better published model, such as facebook/dinov2-small for a ResNet. Agreement
            with it then chooses among the candidates. It needs 100 images.
        overwrite: Replace a run that `out` already holds.
        seed: Fixes which images are read, and their views.
        **options: Those of the encoder, such as `image_size`, and those of `Dataset`.

    Returns:
        The adapted encoder, whose features are as wide as the model's.
    """
    require(seed >= 0, "seed", seed, "0 or more")
    name = augment if isinstance(augment, str) else "custom"
    augmentations = MILD if augment is None else {name: resolve_augmentation(augment)}
    dataset, of_encoders = divide_options(data, labels, options)
    folder = None if out is None else claim_run(out, overwrite, model, against)
    start, *judges = as_encoders([model, against] if against else [model], of_encoders)
    if judges and is_same_model(start, *judges):
        raise HarmonicsError(
            f"--against names {start.name} itself, which would always agree best with itself as it "
            "is. Leave it out, or name a better model."
        )
    start.open(dataset)[1].contents.require_apart(folder.path if folder else None)
    start = copy.deepcopy(start) if isinstance(model, Encoder) else start
    adapted = Adapted.of(start, dataset, seed, augmentations, *judges)
    encoder = adapted.encoder.without_economies()
    if folder is None:
        logger.info(adapted.outcome)
        return encoder

    files = {}
    with warn_on_failure("Choosing the report's pictures"):
        files[GALLERY_FILE] = adapted.gallery()
    store_run(folder, encoder, files)
    log_verdict(RunHistory.read(folder.path))
    logger.info(f"The report is {folder.path / REPORT_FILE}")
    return encoder
