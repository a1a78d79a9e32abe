"""The worst of a classifier's mistakes, with their pictures, for the report."""

import numpy as np

from neural_harmonics.classify.assessment import Assessment
from neural_harmonics.display.pictures import as_webp, read_pictures
from neural_harmonics.features.features import Features
from neural_harmonics.runs.files import Record

_MOST_SHOWN = 24


def gallery_of_mistakes(assessment: Assessment, scored: Features) -> Record:
    """Collect the worst mistakes. `scored` has the task's last images, and so all those scored."""
    task, rows, outputs = assessment.task, assessment.rows, assessment.outputs
    target = task.target
    errors = target.measure(outputs, task.labels[rows])
    if target.kind != "number":
        errors = (1 - errors) * target.confidences(outputs)
    worst = np.argsort(-errors, kind="stable")[: min(_MOST_SHOWN, np.count_nonzero(errors))]
    images = (rows[worst] - (len(task.labels) - len(scored))).tolist()
    columns = (
        [scored.ids[image] for image in images],
        target.spell(task.labels[rows[worst]]),
        target.spell(target.decide(outputs[worst])),
        map(as_webp, read_pictures(scored, images)),
    )
    keys = "id", "truth", "predicted", "webp"
    return {"mistakes": [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]}
