"""The lists that the page asks for: images that pass some filters, findings, and the map."""

from dataclasses import dataclass
from typing import Literal, TypedDict

import numpy as np

from neural_harmonics.features.findings import representatives
from neural_harmonics.web.cards import Card, Cards
from neural_harmonics.web.session import Session

_MOST_IN_A_SET = 8


@dataclass(frozen=True)
class Filters:
    """Which images to browse. `least` and `most` bound the confidence, and `like` sorts."""

    only: Literal["all", "unlabelled", "labelled", "confirmed", "skipped", "test"] = "all"
    label: int | None = None
    predicted: int | None = None
    least: float | None = None
    most: float = 1.0
    novelty: float | None = None
    order: Literal["name", "sure", "unsure", "novel"] = "name"
    like: int | None = None
    start: int = 0
    count: int = 60


class Page(TypedDict):
    """`lacks` says what the filters or the order need, and has not been worked out yet."""

    total: int
    images: list[Card]
    query: Card | None
    lacks: Literal["predictions", "novelty", "likeness"] | None


class Finding(TypedDict):
    """Some `images` of a set of this `size`, or else one image."""

    size: int
    images: list[Card]


class Findings(TypedDict):
    """The first of one kind. `total` is None until they have been looked for."""

    total: int | None
    findings: list[Finding]


class Point(TypedDict):
    x: float
    y: float
    index: int
    label: int | None
    predicted: int | None


def browse(session: Session, filters: Filters) -> Page:
    cards, images, novelty = Cards(session), session.images, session.reader.novelty
    now, found, rows = cards.now, cards.predictions, np.arange(len(images.ids))
    confidences = found.confidences if found else np.full(len(rows), np.nan)
    keep = images.is_usable
    keep[images.faulty] = True  # Their cards say what is wrong.
    if filters.only != "all":
        listed = {
            "confirmed": np.setdiff1d(now.labelled, now.evidence),
            "skipped": np.setdiff1d(now.skipped, now.labelled),
            "test": rows[now.layout.is_test],
        }.get(filters.only, now.labelled)
        keep &= np.isin(rows, listed, invert=filters.only == "unlabelled")
    if filters.label is not None:
        keep &= np.isin(rows, [row for row in now.labels if now.slot_of(row) == filters.label])
    if filters.predicted is not None:
        keep &= found is not None and found.slots == filters.predicted
    if filters.least is not None:
        keep &= (filters.least <= confidences) & (confidences <= filters.most)
    if filters.novelty is not None:
        keep &= novelty > filters.novelty
    keys = {"name": rows, "sure": -confidences, "unsure": confidences, "novel": -novelty}
    query = None if filters.like is None else cards(filters.like)
    key = -session.reader.like(query["index"]) if query else keys[filters.order]
    ordered = rows[keep][np.argsort(key[keep], kind="stable")]
    shown = ordered[max(0, filters.start) :][: filters.count].tolist()
    page = Page(total=len(ordered), images=[*map(cards, shown)], query=query, lacks=None)
    by_prediction = filters.predicted is not None or filters.least is not None
    if query and not images.is_read[query["index"]]:
        page["lacks"] = "likeness"
    elif (filters.novelty or filters.order == "novel") and not session.reader.findings:
        page["lacks"] = "novelty"
    elif (by_prediction or filters.order in ("sure", "unsure")) and not found:
        page["lacks"] = "predictions"
    return page


def open_doubts(session: Session) -> dict[int, int]:
    """The likelier class of each image whose doubted label is neither changed nor kept."""
    now, ids = session.editor.now, session.images.ids
    return {
        row: likely
        for row, slot, likely in session.scorer.doubtful
        if now.slot_of(row) == slot != now.notes.kept.get(ids[row])
        and now.notes.classes.get(likely)
    }


def findings(session: Session, kind: str, count: int) -> Findings:
    cards, doubts, audit = Cards(session), open_doubts(session), session.reader.findings
    if kind == "doubtful":
        sets = [[row] for row in doubts]
    elif audit:
        sets = audit[0] if kind == "copies" else [[row] for row in audit[1]]
    else:
        return Findings(total=None, findings=[])

    def finding(rows: list[int]) -> Finding:
        splits, labels = cards.now.layout.splits[rows].tolist(), [*map(cards.now.labels.get, rows)]
        places = representatives(range(len(rows)), _MOST_IN_A_SET, splits, labels)
        shown = [cards(rows[place]) for place in places]
        if kind == "doubtful":
            shown[0]["likely"] = doubts[rows[0]]
        return Finding(size=len(rows), images=shown)

    return Findings(total=len(sets), findings=[*map(finding, sets[:count])])


def points(session: Session) -> list[Point]:
    cards = Cards(session)
    return [
        Point(x=x, y=y, index=row, label=cards.now.slot_of(row), predicted=cards.predicted(row))
        for row, (x, y) in (session.reader.map or {}).items()
    ]
