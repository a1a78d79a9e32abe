"""What the page shows besides the labels. Threads work it out while the user goes on.

One thread reads the images, one completes the labels after every change, and one does what may
lag: the next suggestions, the score and the doubts. Each publishes a result by replacing an
attribute, so a request never waits for them.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from neural_harmonics.array_types import Floats, Indices, Matrix
from neural_harmonics.classify.assessment import Assessment
from neural_harmonics.classify.layer import scaling
from neural_harmonics.classify.learners import Learner, Method, Pool
from neural_harmonics.classify.near_copies import near_copy_sets
from neural_harmonics.classify.novelty import Novelty
from neural_harmonics.classify.splits import Rows
from neural_harmonics.classify.suggesting import doubts_in, herd
from neural_harmonics.classify.targets import Classes
from neural_harmonics.classify.task import Example, make_task
from neural_harmonics.data.dataset import draw
from neural_harmonics.data.labels.table import is_chosen
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.findings import Findings, LabelFindings
from neural_harmonics.features.likeness import directions, likeness
from neural_harmonics.logs import logger, quiet_thread
from neural_harmonics.metrics.intervals import Interval
from neural_harmonics.web.editing import Editor, Snapshot
from neural_harmonics.web.images import Images

# What the reading thread is doing, how much of it is done, and the total.
Stage = tuple[str, int, int]

MOST_OFFERED = 40

_MOST_MAPPED, _LABELS_BACK = 2000, 20
# These serve until the first score has calibrated them. Completion's outputs lie between 0 and 1.
_FIRST_FACTORS: dict[Method, float] = {"completion": 2.0, "regression": 1.0}


class Score(TypedDict):
    accuracy: Interval | None
    labels: int
    neighbouring_tiles: bool


class Settling(TypedDict):
    """The `share` of the predictions that the last few `labels` changed."""

    share: float
    labels: int


@dataclass(frozen=True)
class Predictions:
    """They come from the labels of one `version`. An image that was not read has the class −1."""

    version: int
    names: list[str]
    classes: Indices
    confidences: Matrix
    doubts: Matrix
    change: Settling | None

    def name(self, image: int) -> str | None:
        return self.names[self.classes[image]] if self.classes[image] >= 0 else None

    @property
    def sizes(self) -> dict[str, int]:
        counts = np.bincount(self.classes + 1, minlength=len(self.names) + 1)[1:]
        return dict(zip(self.names, counts.tolist(), strict=True))


class StoppedError(Exception):
    """The page has closed, and the reading ends early."""


class Advisor:
    """An attribute is None or empty until it has been worked out.

    Attributes:
        failure: Why some of the work has stopped.
        offered: How the next images to label were chosen, and their rows.
        map: The place of some of the images, in a unit square.
        findings: The rows of each set of near copies, and those of the outliers.
        doubtful: The row, the label and the likelier class of each label that looks wrong.
    """

    def __init__(self, images: Images, editor: Editor, most: int, seed: int) -> None:
        self._images, self._editor, self._seed = images, editor, seed
        training = np.flatnonzero(editor.now.is_training)
        self.sample = training[draw(len(training), most, seed)]
        self.stage: Stage | None = ("Reading the images", 0, len(self.sample))
        self.failure: str | None = None
        self.offered: tuple[str, list[int]] = "", []
        self.predictions: Predictions | None = None
        self.score: Score | None = None
        self.map: dict[int, list[float]] | None = None
        self.findings: tuple[list[list[int]], list[int]] | None = None
        self.doubtful: list[tuple[int, str, str]] = []
        self.novelty = np.full(len(images.ids), np.nan)
        self._calibration: tuple[Method, float] | None = None
        self._pool: tuple[Rows, Pool] | None = None
        self._history: list[tuple[int, list[str], Indices]] = []
        self._to_predict, self._to_advise = editor.changed, threading.Event()
        self._is_stopped, self._threads = False, list[threading.Thread]()

    def start(self) -> None:
        self._spawn(self._read)

    def stop(self) -> None:
        self._is_stopped = True
        self._to_predict.set()
        self._to_advise.set()
        for thread in self._threads:
            thread.join()

    def like(self, image: int) -> Floats:
        """Return each image's likeness to this one."""
        features, image = self._images.features, self._images.require_read(image)
        return likeness(features, features[[image]], scaling(features[self.sample]))

    def _spawn(self, work: Callable[[], None], whenever: threading.Event | None = None) -> None:
        def attempt() -> None:
            try:
                work()
            except StoppedError:
                pass
            except Exception as error:  # The page must say so, and the labels can still be made.
                self.failure = str(error) if isinstance(error, HarmonicsError) else repr(error)
                logger.error(self.failure, exc_info=not isinstance(error, HarmonicsError))

        def repeat() -> None:
            while whenever and whenever.wait() and not self._is_stopped:
                whenever.clear()
                with quiet_thread():  # It would say the same after every label.
                    attempt()

        self._threads.append(threading.Thread(target=repeat if whenever else attempt, daemon=True))
        self._threads[-1].start()

    def _read(self) -> None:
        images, labelled = self._images, np.array([*self._editor.now.labels], np.intp)
        try:
            self._embed("Reading the images", first := np.union1d(self.sample, labelled))
            self.sample = self.sample[images.is_read[self.sample]]
            self._offer(self._editor.now)
            self._spawn(self._predict, self._to_predict)
            self._spawn(self._advise, self._to_advise)
            self._to_predict.set()
            self._begin("Drawing the map")
            self._draw_map()
            if len(rest := np.setdiff1d(np.arange(len(images.ids)), first)):
                self._embed("Reading the other images", rest)
                self._to_predict.set()
            self._begin("Looking for copies and outliers")
            self._audit()
        finally:
            self.stage = None

    def _begin(self, activity: str, done: int = 0, total: int = 0) -> None:
        if self._is_stopped:
            raise StoppedError
        self.stage = activity, done, total

    def _embed(self, activity: str, rows: Rows) -> None:
        self._begin(activity, done := 0, len(rows))

        def count(images: int) -> None:
            nonlocal done
            self._begin(activity, done := done + images, len(rows))

        self._images.read(rows, count)

    def _draw_map(self) -> None:
        rows = self.sample[:_MOST_MAPPED]
        points = directions(self._images.features[rows])
        if len(rows) > 3 and points.any():
            points = PCA(min(40, *points.shape), random_state=0).fit_transform(points)
            places = TSNE(
                perplexity=min(30, (len(rows) - 1) / 3), max_iter=400, random_state=0
            ).fit_transform(points)
            places = (places - places.min(0)) / np.ptp(places, axis=0).clip(1e-9)
            self.map = dict(zip(rows.tolist(), places.round(4).tolist(), strict=True))

    def _audit(self) -> None:
        images, rows = self._images, np.flatnonzero(self._images.is_read)
        if len(self.sample) > 2:
            novelty = Novelty.fit(images.plain[self.sample], self._seed)
            self.novelty[rows] = novelty(images.plain[rows])
        found = Findings.of(images.plain[rows], images.thumbnails[rows])
        self.findings = (
            [rows[each].tolist() for each in found.copies],
            rows[found.outliers].tolist(),
        )

    def _known(self, now: Snapshot) -> Rows:
        """Return the labelled images that may be learned from."""
        rows = np.array(sorted(now.labels), np.intp)
        return rows[now.is_training[rows] & self._images.is_read[rows]]

    def _pool_with(self, known: Rows) -> tuple[Rows, Pool]:
        """Pool the sample and the `known` images. Their graph is kept while those stay the same."""
        rows, kept = np.union1d(self.sample, known), self._pool
        if kept is None or not np.array_equal(rows, kept[0]):
            self._pool = kept = rows, Pool(self._images.features[rows])
        return kept

    def _labelled_first(self, known: Rows) -> Pool:
        (rows, pool), others = self._pool_with(known), self.sample[~np.isin(self.sample, known)]
        return pool.reordered(np.searchsorted(rows, np.append(known, others)))

    def _predict(self) -> None:
        try:
            self.predictions = self._refit(self._editor.now)
        finally:
            self._to_advise.set()

    def _refit(self, now: Snapshot) -> Predictions | None:
        """Cross-validation is too slow for every label, so the last score's choices are kept."""
        known, is_read = self._known(now), self._images.is_read.copy()
        names, answers = np.unique([now.labels[row] for row in known.tolist()], return_inverse=True)
        if len(names) < 2:
            return None
        target, each = Classes(names.tolist()), np.arange(len(known))
        learner = Learner(self._labelled_first(known), target, answers, each, self._seed)
        fitted, method = learner.fit(each), learner.usual_method
        factor = _FIRST_FACTORS[method]
        if self._calibration and self._calibration[0] in fitted:
            method, factor = self._calibration
        outputs = learner.head(factor * fitted[method]).outputs(self._images.features)
        classes = np.where(is_read, target.decide(outputs), -1)
        confidences, doubts = target.confidences(outputs), doubts_in(outputs)
        change = self._change(len(known), target.names, classes[self.sample])
        return Predictions(now.version, target.names, classes, confidences, doubts, change)

    def _change(self, count: int, names: list[str], classes: Indices) -> Settling | None:
        """Labels have stopped helping when the predictions stop changing."""
        self._history = [past for past in self._history if past[0] < count and past[1] == names]
        self._history.append((count, names, classes))
        if not (older := [past for past in self._history if past[0] <= count - _LABELS_BACK]):
            return None
        del self._history[: len(older) - 1]
        return Settling(share=float(np.mean(older[-1][2] != classes)), labels=count - older[-1][0])

    def _offer(self, now: Snapshot) -> None:
        (rows, pool), found = self._pool_with(self._known(now)), self.predictions
        is_done, chosen = np.isin(rows, [*now.labels, *now.skipped]), np.zeros(0, np.intp)
        is_informed = found is not None and len(now.labels) >= 2 * len(found.names)
        doubts = found.doubts[rows] if found and is_informed else None
        if len(rows) > 2 and pool.features.any():
            chosen = herd(pool, np.flatnonzero(is_done), MOST_OFFERED, doubts)
        # Herding passes over near copies, and in the end only those are left.
        rows = rows[chosen] if len(chosen) else rows[~is_done][:MOST_OFFERED]
        self.offered = "typical" if doubts is None else "doubtful", rows.tolist()

    def _advise(self) -> None:
        self._offer(now := self._editor.now)
        images, known = self._images, self._known(now)
        labels, rows = [now.labels[row] for row in known.tolist()], known.tolist()
        found = LabelFindings.of(images.features[known], labels) if labels else None
        self.doubtful = (
            [(rows[i], labels[i], str(found.likely[i])) for i in found.suspects] if found else []
        )
        if len(set(labels)) < 2 or self._is_stopped:
            self.score = None
            return
        task = make_task([self._example(now, row) for row in rows], None, self._seed)
        alike = near_copy_sets(images.features[known], images.thumbnails[known])
        task = task.with_near_copies(alike, self._seed)
        assessment = Assessment.of(task, self._labelled_first(known), None, self._seed)
        score = assessment.evaluation
        self.score = Score(
            accuracy=score.accuracy,
            labels=score.labels,
            neighbouring_tiles=score.neighbouring_tiles,
        )
        self._calibration = score.method, assessment.factor

    def _example(self, now: Snapshot, row: int) -> Example:
        """The labels are those of this moment, which no source has yet."""
        image_id, digest = self._images.ids[row], self._images.digests[row]
        was_chosen = is_chosen(now.reasons.get(row, ""))
        return Example(now.labels[row], image_id, now.groups.get(row), row, digest, was_chosen)
