"""The evidence behind a few of a new classifier's answers, for its report."""

import numpy as np

from neural_harmonics.display.heatmaps import heated, to_its_peak
from neural_harmonics.display.pictures import as_webp, picture_of, read_pixels
from neural_harmonics.models.backbones.base import NoPatchesError
from neural_harmonics.pipeline.evidence import Evidence
from neural_harmonics.pipeline.fitting import Fit
from neural_harmonics.runs.files import Record

# Each takes a gradient, which is as slow as embedding ten images.
_MOST_SHOWN, _SIDE = 6, 160


def gallery_of_evidence(fit: Fit) -> list[Record]:
    """For each of the commonest classes, the scored image that it is most surely right about."""
    found, scored = fit.assessment, fit.parts[-1]
    if (target := found.task.target).kind != "classes":
        return []
    answers = found.task.labels[found.rows]
    sureness = target.measure(found.outputs, answers) * target.confidences(found.outputs)
    classes = np.argsort(-np.bincount(answers, sureness > 0), kind="stable")[:_MOST_SHOWN]
    if not len(classes := classes[np.isin(classes, answers[sureness > 0])]):
        return []
    rows = found.rows[[np.argmax(sureness * (answers == each)) for each in classes]]
    images = (rows - (len(found.task.labels) - len(scored))).tolist()
    try:
        evidence = Evidence(fit.encoder, fit.head)
    except NoPatchesError:
        return []
    grids = evidence.of(np.stack(pixels := read_pixels(scored, images)), classes)[1]
    return [
        {
            "id": scored.ids[image],
            "label": target.names[number],
            "webp": as_webp(heated(picture_of(scored, own), to_its_peak(grid, grid)), _SIDE),
        }
        for image, number, own, grid in zip(images, classes, pixels, grids, strict=True)
    ]
