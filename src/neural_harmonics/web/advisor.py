"""The predictions after every change, and the images that are then most worth labelling."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from neural_harmonics.array_types import Indices, Mask, Matrix
from neural_harmonics.classify.head import Head
from neural_harmonics.classify.learners import Learner, Method, Pool
from neural_harmonics.classify.splits import Rows
from neural_harmonics.classify.suggesting import doubts_in, herd, herd_novel
from neural_harmonics.classify.targets import Classes
from neural_harmonics.web.editing import Editor, Snapshot
from neural_harmonics.web.images import Images
from neural_harmonics.web.scoring import Scorer
from neural_harmonics.web.workers import Workers

_MOST_OFFERED, _LABELS_BACK = 40, 20
# These serve until the first score has calibrated them. Completion's outputs lie between 0 and 1.
_FIRST_FACTORS: dict[Method, float] = {"completion": 2.0, "regression": 1.0}


class Settling(TypedDict):
    """The `share` of the predictions that the last few `labels` changed."""

    share: float
    labels: int


@dataclass(frozen=True)
class Predictions:
    """They come from the labels of one `version`, and give each class by its slot.

    An image that was not read has −1. So has a test image, whose label must not be swayed.
    `outputs` has the slot of each of the head's.
    """

    version: int
    slots: Indices
    confidences: Matrix
    doubts: Matrix
    sizes: dict[int, int]
    change: Settling | None
    head: Head
    outputs: list[int]


class Advisor:
    """`offered` says how the next images to label were chosen, and has their rows."""

    def __init__(
        self,
        images: Images,
        editor: Editor,
        scorer: Scorer,
        workers: Workers,
        seed: int,
        earlier: Head | None,
    ) -> None:
        self._images, self._editor, self._scorer, self._seed = images, editor, scorer, seed
        self._earlier = earlier
        self.offered: tuple[str, list[int]] = "", []
        self.predictions: Predictions | None = None
        self._pool: tuple[Rows, Pool] | None = None
        self._history: list[tuple[int, list[int], Indices]] = []
        self.update: Callable[[], None] = workers.on_call(self._predict)
        self._update_offers = workers.on_call(self._offer)

    def _known(self, now: Snapshot) -> Rows:
        """Return the labelled images that may be learned from."""
        rows = now.labelled
        return rows[now.layout.is_training[rows] & self._images.is_read[rows]]

    def _pool_with(self, now: Snapshot, known: Rows) -> tuple[Rows, Pool] | None:
        """Pool the samples and the `known` images. Their graph is kept while those are the same."""
        rows, kept = (
            np.union1d(np.append(now.layout.sample, now.layout.candidates), known),
            self._pool,
        )
        if not len(rows := rows[self._images.is_read[rows]]):
            return None
        if kept is None or not np.array_equal(rows, kept[0]):
            self._pool = kept = rows, Pool(self._images.features[rows])
        return kept

    def _predict(self) -> None:
        try:
            self.predictions = self._refit(self._editor.now)
        finally:
            self._update_offers()
            self._scorer.update()

    def _refit(self, now: Snapshot) -> Predictions | None:
        """Cross-validation is too slow for every label, so the last score's choices are kept."""
        known, is_shown = self._known(now), self._images.is_read & ~now.layout.is_test
        given = [now.notes.slots[now.labels[row]] for row in known.tolist()]
        slots, answers = np.unique(given, return_inverse=True)
        if len(slots) < 2 or not (pooled := self._pool_with(now, known)):
            return None
        rows, pool = pooled
        order = np.searchsorted(rows, np.append(known, np.setdiff1d(rows, known)))
        target, each = Classes([*map(str, slots)]), np.arange(len(known))
        learner = Learner(pool.reordered(order), target, answers, each, self._seed)
        method, factor = learner.usual_method, _FIRST_FACTORS[learner.usual_method]
        head = learner.head_by(*(self._scorer.calibration or (method, factor)))
        outputs = head.outputs(self._images.features)
        found = np.where(is_shown, slots[target.decide(outputs)], -1)
        sizes = {int(slot): int(np.sum(found == slot)) for slot in slots}
        change = self._change(len(now.evidence), slots.tolist(), found[now.layout.sample])
        confidences = np.where(is_shown, target.confidences(outputs), np.nan)
        return Predictions(
            now.version, found, confidences, doubts_in(outputs), sizes, change, head, slots.tolist()
        )

    def _change(self, count: int, slots: list[int], found: Indices) -> Settling | None:
        """Labels have stopped helping when the predictions stop changing."""
        if not self._images.is_tried[self._editor.now.layout.sample].all():
            return None
        self._history = [
            past
            for past in self._history
            if past[0] < count and past[1] == slots and len(past[2]) == len(found)
        ]
        self._history.append((count, slots, found))
        if not (older := [past for past in self._history if past[0] <= count - _LABELS_BACK]):
            return None
        del self._history[: len(older) - 1]
        return Settling(share=float(np.mean(older[-1][2] != found)), labels=count - older[-1][0])

    def _are_novel(self, rows: Rows) -> Mask:
        if not self._earlier:
            return np.zeros(len(rows), bool)
        ids = [self._images.ids[row] for row in rows.tolist()]
        return self._earlier.are_novel(ids, self._images.plain[rows])

    def _offer(self) -> None:
        now, found = self._editor.now, self.predictions
        if not (pooled := self._pool_with(now, self._known(now))):
            return
        rows, pool = pooled
        is_done, is_barred = (
            np.isin(rows, [*now.labels, *now.skipped]),
            now.layout.lacks_group[rows],
        )
        is_informed = found is not None and len(now.labels) >= 2 * len(found.sizes)
        doubts, chosen = found.doubts[rows] if found and is_informed else None, np.zeros(0, np.intp)
        if len(rows) > 2 and pool.features.any():
            known = np.flatnonzero(is_done)
            if len(
                novel := herd_novel(pool, known, _MOST_OFFERED, self._are_novel(rows), is_barred)
            ):
                self.offered = "novel", rows[novel].tolist()
                return
            chosen = herd(pool, known, _MOST_OFFERED, doubts, is_barred)
        # Herding passes over near copies, and in the end only those are left.
        rows = rows[chosen] if len(chosen) else rows[~is_done & ~is_barred][:_MOST_OFFERED]
        self.offered = "typical" if doubts is None else "doubtful", rows.tolist()
