"""What the page is shown. Each answer has a type here, and is sent as JSON."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict

import numpy as np

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.web.advisor import MOST_OFFERED, Score, Settling, Stage
from neural_harmonics.web.saving import Saving
from neural_harmonics.web.session import Session

_PAGE_SIZE, _MOST_FINDINGS, _MOST_IN_A_SET = 60, 48, 8


class Card(TypedDict):
    """One image. It has a `likely` class if its label is in doubt."""

    index: int
    id: str
    split: str
    label: str | None
    predicted: str | None
    confidence: float | None
    novelty: float | None
    likely: NotRequired[str]


class ClassSize(TypedDict):
    name: str
    labelled: int
    predicted: int


class State(TypedDict):
    version: int
    predicted_version: int | None
    images: int
    read: int
    labelled: int
    stage: Stage | None
    failure: str | None
    restored: int
    classes: list[ClassSize]
    reason: str
    offered: list[Card]
    random: list[Card]
    score: Score | None
    change: Settling | None
    has_map: bool
    has_findings: bool
    saving: Saving


class Page(TypedDict):
    total: int
    images: list[Card]


class Point(TypedDict):
    x: float
    y: float
    index: int
    label: str | None
    predicted: str | None


class Review(TypedDict):
    """The first findings of each kind. `counts` says how many there are in all."""

    doubtful: list[Card]
    copies: list[list[Card]]
    outliers: list[Card]
    counts: dict[str, int]
    is_complete: bool


@dataclass(frozen=True)
class Filters:
    """Which images to browse. `least` and `most` bound the confidence, and `like` sorts."""

    label: str | None = None
    labelled: bool | None = None
    predicted: str | None = None
    least: float = 0.0
    most: float = 1.0
    novelty: float = 0.0
    order: Literal["name", "sure", "unsure", "novel"] = "name"
    like: int | None = None
    start: int = 0


class Views:
    def __init__(self, session: Session) -> None:
        self._images, self._editor = session.images, session.editor
        self._advisor, self._saver = session.advisor, session.saver

    def state(self) -> State:
        advisor, failure = self._advisor, self._advisor.failure
        try:
            now = self._editor.sync()
        except HarmonicsError as error:
            now, failure = self._editor.now, str(error)
        found, (reason, offered) = advisor.predictions, advisor.offered
        labelled, predicted = Counter(now.labels.values()), found.sizes if found else {}
        done = len(now.labels) + len(now.skipped)

        def open_ones(rows: Iterable[int]) -> list[Card]:
            rows = [row for row in rows if row not in now.labels and row not in now.skipped]
            return self._cards(rows[:MOST_OFFERED])

        return State(
            version=now.version,
            predicted_version=found.version if found else None,
            images=len(self._images.ids),
            read=int(self._images.is_read.sum()),
            labelled=len(now.labels),
            stage=advisor.stage,
            failure=failure,
            restored=self._editor.file.restored,
            classes=[
                ClassSize(name=name, labelled=labelled[name], predicted=predicted.get(name, 0))
                for name in now.classes
            ],
            reason=reason,
            offered=open_ones(offered),
            random=open_ones(advisor.sample[: done + MOST_OFFERED].tolist()) if reason else [],
            score=advisor.score,
            change=found.change if found else None,
            has_map=advisor.map is not None,
            has_findings=advisor.findings is not None,
            saving=self._saver.status,
        )

    def browse(self, filters: Filters) -> Page:
        found, labels = self._advisor.predictions, self._editor.now.labels
        rows, novelty = np.arange(len(self._images.ids)), np.nan_to_num(self._advisor.novelty)
        confidences = found.confidences if found else np.zeros(len(rows))
        keep = self._images.is_read & (novelty >= filters.novelty)
        keep &= (filters.least <= confidences) & (confidences <= filters.most)
        if filters.label:
            keep &= np.isin(rows, [row for row in labels if labels[row] == filters.label])
        if filters.labelled is not None:
            keep &= np.isin(rows, [*labels], invert=not filters.labelled)
        if filters.predicted:
            names = np.array([*found.names, ""])[found.classes] if found else ""
            keep &= names == filters.predicted
        keys = {"name": rows, "sure": -confidences, "unsure": confidences, "novel": -novelty}
        key = keys[filters.order] if filters.like is None else -self._advisor.like(filters.like)
        ordered = rows[keep][np.argsort(key[keep], kind="stable")]
        page = ordered[max(0, filters.start) :][:_PAGE_SIZE]
        return Page(total=len(ordered), images=self._cards(page.tolist()))

    def map(self) -> dict[str, list[Point]]:
        found, labels = self._advisor.predictions, self._editor.now.labels
        predicted = found.name if found else lambda _: None
        points = [
            Point(x=x, y=y, index=row, label=labels.get(row), predicted=predicted(row))
            for row, (x, y) in (self._advisor.map or {}).items()
        ]
        return {"points": points}

    def findings(self) -> Review:
        labels, found = self._editor.now.labels, self._advisor.findings
        doubts = {row: new for row, old, new in self._advisor.doubtful if labels.get(row) == old}
        doubtful = self._cards([*doubts][:_MOST_FINDINGS])
        for card in doubtful:
            card["likely"] = doubts[card["index"]]
        copies, outliers = found or ([], [])
        return Review(
            doubtful=doubtful,
            copies=[self._cards(rows[:_MOST_IN_A_SET]) for rows in copies[:_MOST_FINDINGS]],
            outliers=self._cards(outliers[:_MOST_FINDINGS]),
            counts={"doubtful": len(doubts), "copies": len(copies), "outliers": len(outliers)},
            is_complete=found is not None,
        )

    def _cards(self, rows: Iterable[int]) -> list[Card]:
        found, novelty = self._advisor.predictions, self._advisor.novelty
        return [
            Card(
                index=row,
                id=self._images.ids[row],
                split=self._images.splits[row],
                label=self._editor.now.labels.get(row),
                predicted=found.name(row) if found else None,
                confidence=round(float(found.confidences[row]), 3) if found else None,
                novelty=None if np.isnan(novelty[row]) else round(float(novelty[row]), 3),
            )
            for row in rows
        ]
