"""What the page shows besides the labels. Threads work it out while the user goes on.

One thread reads the images, one completes the labels after every change, and one does what may
lag: the next suggestions, the score and the doubts. Each publishes a result by replacing an
attribute, so a request never waits for them.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.classify.assessment import Assessment
from neural_harmonics.classify.evaluation import Evaluation
from neural_harmonics.classify.learners import Learner, Method, Pool
from neural_harmonics.classify.linear import logits_of, scaling
from neural_harmonics.classify.novelty import Novelty
from neural_harmonics.classify.splits import Rows
from neural_harmonics.classify.suggesting import herd
from neural_harmonics.classify.targets import Classes
from neural_harmonics.classify.task import Example, make_task
from neural_harmonics.data.labels.table import RANDOM
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.findings import Findings, LabelFindings, directions
from neural_harmonics.logs import logger, quiet_thread
from neural_harmonics.web.images import Images

_OFFERED, _MOST_MAPPED = 40, 2000
# Until the first score has calibrated them. Completion's outputs lie between 0 and 1.
_FIRST_FACTORS: dict[Method, float] = {"completion": 2.0, "regression": 1.0}
_LABELS_BACK = 20


class Snapshot(NamedTuple):
    """The labels at one moment. `is_training` marks the images that may be learned from."""

    version: int
    labels: dict[int, str]
    groups: dict[int, str]
    reasons: dict[int, str]
    is_training: NDArray[np.bool_]
    skipped: frozenset[int]


@dataclass(frozen=True)
class Predictions:
    """For every image that had been read. The others have the class −1.

    Attributes:
        version: That of the labels that they come from.
        changed: The share of predictions that the last `over` labels changed, once that is known.
    """

    version: int
    names: list[str]
    classes: NDArray[np.intp]
    confidences: Matrix
    doubts: Matrix
    changed: float | None = None
    over: int = 0


class StoppedError(Exception):
    """The page has closed, and the reading ends early."""


class Advisor:
    """An attribute is None until it has been worked out.

    Attributes:
        stage: What the reading thread is doing, with how much is done and of what total.
        failure: Why some of the work has stopped.
    """

    def __init__(
        self, images: Images, snapshot: Callable[[], Snapshot], most: int, seed: int
    ) -> None:
        self._images, self._snapshot, self._seed = images, snapshot, seed
        # The same sample as `suggest` and `probe` take, so that the cache serves all three.
        training = np.flatnonzero(snapshot().is_training)
        self.sample = training[np.random.default_rng(seed).permutation(len(training))[:most]]
        self.stage: tuple[str, int, int] | None = ("Reading the images", 0, len(self.sample))
        self.failure: str | None = None
        self.offered: tuple[str, list[int]] | None = None
        self.predictions: Predictions | None = None
        self.score: Evaluation | None = None
        self.map: tuple[Rows, Matrix] | None = None
        self.findings: tuple[Rows, Findings] | None = None
        self.doubtful: list[tuple[int, str, str]] = []
        self.novelty = np.full(len(images.ids), np.nan)
        self._calibration: tuple[Method, float] | None = None
        self._pool: tuple[Rows, Pool] | None = None
        self._history: list[tuple[int, list[str], NDArray[np.intp]]] = []
        self._to_predict, self._to_advise = threading.Event(), threading.Event()
        self._is_stopped, self._threads = False, list[threading.Thread]()

    def start(self) -> None:
        self._spawn(self._read)

    def stop(self) -> None:
        self._is_stopped = True
        self._to_predict.set()
        self._to_advise.set()
        for thread in self._threads:
            thread.join()

    def wake(self) -> None:
        """The labels have changed."""
        self._to_predict.set()

    def like(self, image: int) -> Floats:
        """How like it each image is."""
        features = self._images.features
        scale = scaling(features[self.sample])
        query = directions(features[[image]], scale)[0]
        parts = np.array_split(features, 1 + len(features) // 2048)
        return np.concatenate([directions(part, scale) @ query for part in parts])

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
        images, labelled = self._images, np.array([*self._snapshot().labels], np.intp)
        try:
            self._embed("Reading the images", first := np.union1d(self.sample, labelled))
            self.sample = self.sample[images.is_read[self.sample]]
            self._offer(self._snapshot())
            self._spawn(self._predict, self._to_predict)
            self._spawn(self._advise, self._to_advise)
            self.wake()
            self._begin("Drawing the map")
            self._draw_map()
            if len(rest := np.setdiff1d(np.arange(len(images.ids)), first)):
                self._embed("Reading the other images", rest)
                self.wake()
            self._begin("Looking for copies and outliers")
            rows = np.flatnonzero(images.is_read)
            if len(self.sample) > 2:
                self.novelty[rows] = Novelty.fit(images.plain[self.sample], self._seed)(
                    images.plain[rows]
                )
            self.findings = (
                rows,
                Findings.of(images.plain[rows], images.thumbnails[rows], images.digests[rows]),
            )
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
            self.map = rows, (places - places.min(0)) / np.ptp(places, axis=0).clip(1e-9)

    def _divide(self, now: Snapshot) -> tuple[Rows, Rows]:
        """The labelled images that may be learned from, and the sample's unlabelled ones."""
        known = np.array(sorted(now.labels), np.intp)
        known = known[now.is_training[known] & self._images.is_read[known]]
        return known, self.sample[~np.isin(self.sample, known)]

    def _pool_with(self, known: Rows) -> tuple[Rows, Pool]:
        """The sample and the `known` images. Their graph is kept until a label falls outside it."""
        rows, kept = np.union1d(self.sample, known), self._pool
        if kept is None or not np.array_equal(rows, kept[0]):
            self._pool = kept = rows, Pool(self._images.features[rows])
        return kept

    def _in_order(self, known: Rows, others: Rows) -> Pool:
        rows, pool = self._pool_with(known)
        return pool.reordered(np.searchsorted(rows, np.append(known, others)))

    def _predict(self) -> None:
        now, features = self._snapshot(), self._images.features
        (known, others), is_read = self._divide(now), self._images.is_read.copy()
        names, answers = np.unique([now.labels[row] for row in known.tolist()], return_inverse=True)
        try:
            if len(names) < 2:
                self.predictions = None
                return
            target, everything = Classes(names.tolist()), np.arange(len(known))
            learner = Learner(
                self._in_order(known, others), target, answers, everything, self._seed
            )
            fitted = learner.fit(everything)
            method: Method = "completion" if learner.can_complete else "regression"
            factor = _FIRST_FACTORS[method]
            if self._calibration and self._calibration[0] in fitted:
                method, factor = self._calibration
            weights = factor * fitted[method]
            weights[:-1] /= learner.std[:, None]
            weights[-1] -= learner.mean @ weights[:-1]
            outputs = target.activate(logits_of(weights, features))
            second, first = np.partition(outputs, -2, axis=1)[:, -2:].T
            classes = np.where(is_read, outputs.argmax(1), -1)
            change = self._change(len(known), target.names, classes[self.sample])
            self.predictions = Predictions(
                now.version, target.names, classes, first, 1 - first + second, *change
            )
        finally:
            self._to_advise.set()

    def _change(
        self, count: int, names: list[str], classes: NDArray[np.intp]
    ) -> tuple[float | None, int]:
        """Labels have stopped helping when the predictions stop changing."""
        self._history = [past for past in self._history if past[0] < count and past[1] == names]
        self._history.append((count, names, classes))
        if not (older := [past for past in self._history if past[0] <= count - _LABELS_BACK]):
            return None, 0
        del self._history[: len(older) - 1]
        return float(np.mean(older[-1][2] != classes)), count - older[-1][0]

    def _offer(self, now: Snapshot) -> None:
        (rows, pool), found = self._pool_with(self._divide(now)[0]), self.predictions
        is_done, chosen = np.isin(rows, [*now.labels, *now.skipped]), np.zeros(0, np.intp)
        is_informed = found is not None and len(now.labels) >= 2 * len(found.names)
        doubts = found.doubts[rows] if found and is_informed else None
        if len(rows) > 2 and pool.features.any():
            chosen = herd(pool, np.flatnonzero(is_done), _OFFERED, doubts)
        # Herding passes over near copies, and in the end only those are left.
        rows = rows[chosen] if len(chosen) else rows[~is_done][:_OFFERED]
        self.offered = "typical" if doubts is None else "doubtful", rows.tolist()

    def _advise(self) -> None:
        self._offer(now := self._snapshot())
        images, (known, others) = self._images, self._divide(now)
        labels, rows = [now.labels[row] for row in known.tolist()], known.tolist()
        found = LabelFindings.of(images.features[known], labels) if labels else None
        self.doubtful = (
            [(rows[i], labels[i], str(found.likely[i])) for i in found.suspects] if found else []
        )
        if len(set(labels)) < 2 or self._is_stopped:
            self.score = None
            return
        examples = [
            Example(
                label,
                images.ids[row],
                now.groups.get(row),
                row,
                images.digests[row],
                now.reasons.get(row, "").casefold() not in ("", RANDOM),
            )
            for row, label in zip(rows, labels, strict=True)
        ]
        task = make_task(examples, None, self._seed)
        task = task.with_near_copies(images.features[known], images.thumbnails[known], self._seed)
        assessment = Assessment.of(task, self._in_order(known, others), None, self._seed)
        self.score = assessment.evaluation
        self._calibration = assessment.evaluation.method, assessment.factor
