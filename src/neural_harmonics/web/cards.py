"""What the page is told of each image. Classes are given by their slots."""

from typing import NotRequired, TypedDict

from neural_harmonics.web.session import Session


class Card(TypedDict):
    """It has a `likely` class if its label is in doubt."""

    index: int
    id: str
    split: str
    is_test: bool
    group: str | None
    label: int | None
    is_confirmed: bool
    predicted: int | None
    confidence: float | None
    likely: NotRequired[int]


class Cards:
    """Those of one moment. A prediction is left out if its class has gone since it was made."""

    def __init__(self, session: Session) -> None:
        self._images, self.now = session.images, session.editor.now
        self.predictions = session.advisor.predictions

    def __call__(self, row: int) -> Card:
        name, now, found = self._images.id_of(row), self.now, self.predictions
        predicted = self.predicted(row)
        has_confidence = found is not None and predicted is not None
        return Card(
            index=row,
            id=name,
            split=str(now.layout.splits[row]),
            is_test=bool(now.layout.is_test[row]),
            group=now.layout.groups.get(row),
            label=now.slot_of(row),
            is_confirmed=now.is_confirmed(row),
            predicted=predicted,
            confidence=float(found.confidences[row]) if found and has_confidence else None,
        )

    def predicted(self, row: int) -> int | None:
        slot = int(self.predictions.slots[row]) if self.predictions else -1
        return slot if self.now.notes.classes.get(slot) else None
