"""`harmonics distil`."""

from typing import Annotated, Any

from neural_harmonics.clock import start_time
from neural_harmonics.data.dataset import Data, Dataset, Labels
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.options import DataOptions
from neural_harmonics.errors import require
from neural_harmonics.files import PathLike
from neural_harmonics.models.opening import EncoderOptions, as_stated, open_encoder
from neural_harmonics.options import validate_arguments
from neural_harmonics.pipeline.classifier import Classifier
from neural_harmonics.pipeline.distilling import distilled
from neural_harmonics.pipeline.predictor import Predictor, require_run
from neural_harmonics.pipeline.storing import claim_run


@validate_arguments
def distil(
    run: PathLike | Classifier,
    data: Data,
    out: PathLike | None = None,
    *,
    minutes: float = 10.0,
    labels: Labels | None = None,
    test: Data | None = None,
    augment: str = "photos",
    image_size: int | None = None,
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
    **options: Annotated[Any, DataOptions, ReadOptions],
) -> Classifier:
    """Make a small, fast classifier that learns a fitted one's answers.

    It needs no labels. With a test set, it is scored beside its teacher.

    Args:
        run: A folder that holds a classifier. From Python, also a `Classifier`.
        data: Images in any form that fit takes, and the more the better.
        out: A folder for the small classifier's run. From Python it may be left out.
        minutes: The time for all of it.
        labels: A table that gives the test images their labels, or the images their groups.
        test: Labelled images to score both on. By default the test split of `data`. With neither,
            a fifth of the images is held out, to show how often the two agree.
        augment: The preset of views, as in train. Choose one that leaves every class as it is.
        image_size: The side of the images that it sees. By default it is chosen as in train.
        device: auto, cpu, cuda or cuda:N.
        seed: Fixes the first weights, and which images are held out.
        overwrite: Replace a run that `out` already holds.
        **options: Those of `Dataset`. By default, images are read as they were for fitting.

    Returns:
        The small classifier. `--json` prints its `evaluation_`.
    """
    started, stated = start_time(), EncoderOptions(device=device)
    require(0 < minutes < float("inf"), "minutes", minutes, "above 0")
    require(seed >= 0, "seed", seed, "0 or more")
    dataset = Dataset.of(data, labels, **options).tested_on(test)
    if isinstance(run, Classifier):
        teacher = run.predictor()._replace(encoder=as_stated(run.encoder_, stated))
    else:
        require_run(run)
        teacher = Predictor.read(open_encoder(run, stated))
    if out is not None:
        folder = claim_run(out, overwrite, teacher.encoder).path
        teacher.encoder.open(dataset, uses_labels=False)[1].contents.require_apart(folder)
    asked = {"augment": augment, "image_size": image_size, "device": device, "seed": seed}
    fit = distilled(teacher, dataset, minutes, started, asked)
    student = Classifier(fit.encoder).keep(fit)
    if out is not None:
        student.save(out, overwrite=overwrite)
    return student
