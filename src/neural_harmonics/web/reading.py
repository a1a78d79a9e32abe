"""One pass over the images, in the order that the page needs them: features, map and audit."""

from collections.abc import Callable

import numpy as np
from scipy.stats import rankdata
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from neural_harmonics.array_types import Floats
from neural_harmonics.classify.layer import scaling
from neural_harmonics.classify.splits import Rows
from neural_harmonics.features.findings import Findings
from neural_harmonics.features.likeness import directions, likeness
from neural_harmonics.web.editing import Editor
from neural_harmonics.web.images import Images
from neural_harmonics.web.workers import Workers

# What the reader is doing, how much of it is done, and the total.
Stage = tuple[str, int, int]

_MOST_MAPPED = 2000
# The first part is small, so that suggestions begin soon. Each part is a pass over the source.
_FIRST_PART, _GROWTH, _LARGEST_PART = 256, 4, 8192


class Reader:
    """An attribute is None until it has been worked out.

    Attributes:
        map: The place of some of the images, in a unit square.
        findings: The rows of each set of near copies, and those of the outliers.
        novelty: For each image, the share of all that are no more unusual, or NaN.
    """

    def __init__(
        self, images: Images, editor: Editor, workers: Workers, on_read: Callable[[], None]
    ) -> None:
        self._images, self._editor, self._workers, self._on_read = images, editor, workers, on_read
        self._part = _FIRST_PART
        self.stage: Stage | None = ("Preparing the encoder", 0, 0)
        self.map: dict[int, list[float]] | None = None
        self.findings: tuple[list[list[int]], list[int]] | None = None
        self.novelty = np.full(len(images.ids), np.nan)
        workers.once(self._work)

    def like(self, image: int) -> Floats:
        """Return each image's likeness to this one, or −∞ until both have been read."""
        is_read, features = self._images.is_read.copy(), self._images.features
        if not is_read[image]:
            return np.full(len(is_read), -np.inf, np.float32)
        rows = np.flatnonzero(is_read)
        scale = scaling(features[rows[:: 1 + len(rows) // _MOST_MAPPED]])
        return np.where(is_read, likeness(features, features[[image]], scale), -np.inf)

    def _work(self) -> None:
        layout = self._editor.now.layout
        try:
            self._images.encoder()
            self._read("Reading the images", np.append(layout.candidates, layout.sample))
            self._begin("Drawing the map")
            self._draw_map(layout.sample[self._images.is_read[layout.sample]][:_MOST_MAPPED])
            self._read("Reading the other images", np.arange(len(self._images.ids)))
            self._images.report()
            self._begin("Looking for copies and outliers")
            self._audit()
        finally:
            self.stage = None

    def _begin(self, activity: str, done: int = 0, total: int = 0) -> None:
        self._workers.require_running()
        self.stage = activity, done, total

    def _read(self, activity: str, wanted: Rows) -> None:
        """Labelled images come first, even those that are labelled meanwhile."""
        done = total = 0

        def count(images: int) -> None:
            nonlocal done
            self._begin(activity, done := min(done + images, total), total)

        while len(left := self._untried(np.append(self._editor.now.labelled, wanted))):
            self._begin(activity, done, total := done + len(left))
            self._images.read(left[: self._part], count)
            self._part = min(_GROWTH * self._part, _LARGEST_PART)
            self._on_read()

    def _untried(self, rows: Rows) -> Rows:
        rows = rows[~self._images.is_tried[rows]]
        return rows[np.sort(np.unique(rows, return_index=True)[1])]

    def _draw_map(self, rows: Rows) -> None:
        if len(rows) > 3 and (points := directions(self._images.features[rows])).any():
            points = PCA(min(40, *points.shape), random_state=0).fit_transform(points)
            places = TSNE(
                perplexity=min(30, (len(rows) - 1) / 3), max_iter=400, random_state=0
            ).fit_transform(points)
            places = (places - places.min(0)) / np.ptp(places, axis=0).clip(1e-9)
            self.map = dict(zip(rows.tolist(), places.round(4).tolist(), strict=True))

    def _audit(self) -> None:
        images, rows = self._images, np.flatnonzero(self._images.is_read)
        which = slice(None) if images.is_read.all() else rows  # A slice copies nothing.
        found = Findings.of(images.plain[which], images.thumbnails[which])
        self.novelty[rows] = rankdata(found.outlier_scores, "ordinal") / len(rows)
        self.findings = (
            [rows[each].tolist() for each in found.copies],
            rows[found.outliers].tolist(),
        )
