"""The score of the labels so far, by the steps that `fit` takes, and the labels that look wrong."""

from collections.abc import Callable
from functools import partial
from typing import TypedDict

import numpy as np

from neural_harmonics.classify.assessment import Assessment
from neural_harmonics.classify.confirmed import Confirmed
from neural_harmonics.classify.evaluation import Evaluation
from neural_harmonics.classify.learners import MOST_FEW_LABELS, Method
from neural_harmonics.classify.preparing import first_of_each, task_without_leaks
from neural_harmonics.classify.splits import Rows
from neural_harmonics.classify.task import Example, make_task
from neural_harmonics.data.labels.table import is_chosen
from neural_harmonics.features.findings import LabelFindings
from neural_harmonics.metrics.intervals import Interval
from neural_harmonics.web.editing import Editor, Snapshot
from neural_harmonics.web.images import Images
from neural_harmonics.web.workers import Workers


class Score(TypedDict):
    """It is that of one `version` of the labels. `figure` and `basis` say it as `fit` does."""

    version: int
    accuracy: Interval
    figure: str
    basis: str


def score_of(evaluation: Evaluation | None, version: int) -> Score | None:
    if not (evaluation and (accuracy := evaluation.accuracy)):
        return None
    basis = evaluation.basis + " Neighbouring tiles flatter it." * evaluation.neighbouring_tiles
    return Score(version=version, accuracy=accuracy, figure=f"{accuracy.value:.1%}", basis=basis)


class Scorer:
    """It waits for every image that `fit` would use.

    Attributes:
        version: That of the labels which were last judged.
        calibration: The method that the score chose, and the factor for its weights.
        doubtful: The row of each label that looks wrong, its slot, and that of a likelier class.
    """

    def __init__(self, images: Images, editor: Editor, workers: Workers, seed: int) -> None:
        self._images, self._editor, self._seed = images, editor, seed
        self.version: int | None = None
        self.score: Score | None = None
        self.calibration: tuple[Method, float] | None = None
        self.doubtful: list[tuple[int, int, int]] = []
        self.update: Callable[[], None] = workers.on_call(self._work)

    def _work(self) -> None:
        now, images = self._editor.now, self._images
        is_ready = images.is_tried[now.layout.sample].all() and images.is_tried[now.labelled].all()
        if now.version == self.version or not is_ready:
            return
        own = now.evidence[images.is_read[now.evidence]]
        train, test = own[now.layout.is_training[own]], now.layout.test_set(own)
        labels, slots = [now.labels[row] for row in train.tolist()], now.notes.slots
        found = LabelFindings.of(images.features[train], labels)
        self.doubtful = (
            [(int(train[i]), slots[labels[i]], slots[str(found.likely[i])]) for i in found.suspects]
            if found
            else []
        )
        evaluation = None
        try:
            if len({*labels}) > 1:
                evaluation = (assessment := self._assess(now, train, test)).evaluation
                self.calibration = evaluation.method, assessment.factor
        finally:
            self.score, self.version = score_of(evaluation, now.version), now.version

    def _assess(self, now: Snapshot, train: Rows, test: Rows) -> Assessment:
        images, seed, both = self._images, self._seed, np.append(train, test)
        examples = self._examples(now, train), self._examples(now, test)
        tables = [images.plain[both]], [images.thumbnails[both]]
        task = task_without_leaks(partial(make_task, seed=seed), *examples, *tables, seed)
        others = np.setdiff1d(now.layout.sample if len(train) <= MOST_FEW_LABELS else train, train)
        others = others[images.is_read[others]]
        others = others[first_of_each(images.digests[others].tolist(), images.digests[both])]
        pooled, tests, confirmed = np.append(train, others), None, None
        if task.has_test_set:  # Only that scores the final layer.
            tests, rows = images.features[test], np.setdiff1d(now.labelled, now.evidence)
            rows = rows[now.layout.is_training[rows] & images.is_read[rows]]
            theirs, digests = self._examples(now, rows), images.digests[pooled].tolist()
            confirmed = Confirmed.of(
                theirs, images.features[rows], task.target.names, digests, examples[1]
            )
        return Assessment.of(task, images.features[pooled], tests, seed, confirmed=confirmed)

    def _examples(self, now: Snapshot, rows: Rows) -> list[Example]:
        """The labels are those of this moment, which no source has yet."""
        ids, digests, groups = self._images.ids, self._images.digests, now.layout.groups
        return [
            Example(
                now.labels[row],
                ids[row],
                groups.get(row),
                row,
                int(digests[row]),
                is_chosen(now.reasons.get(row, "")),
            )
            for row in rows.tolist()
        ]
