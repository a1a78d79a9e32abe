"""How the labelling stands. The page asks for this all the time, and gets it after each change."""

from collections import Counter
from typing import TypedDict

import numpy as np

from neural_harmonics.array_types import Mask
from neural_harmonics.data.labels.table import RANDOM
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.web.advisor import Settling
from neural_harmonics.web.browsing import open_doubts
from neural_harmonics.web.cards import Card, Cards
from neural_harmonics.web.editing import Snapshot
from neural_harmonics.web.notes import KEYS
from neural_harmonics.web.reading import Stage
from neural_harmonics.web.saving import Saving
from neural_harmonics.web.scoring import Score
from neural_harmonics.web.session import Session

_NEXT_FEW = 4


class Class(TypedDict):
    slot: int
    name: str
    key: str
    labelled: int
    predicted: int


class State(TypedDict):
    """`image` is the one that the page asked about, and `last` is what Undo would take back."""

    version: int
    predicted_version: int | None
    scored_version: int | None
    images: int
    read: int
    labelled: int
    confirmed: int
    stage: Stage | None
    failure: str | None
    restored: int
    classes: list[Class]
    image: Card | None
    reason: str
    offered: list[Card]
    random: list[Card]
    why_none: str
    recent: list[Card]
    last: str | None
    score: Score | None
    change: Settling | None
    doubts: int
    has_map: bool
    has_findings: bool
    saving: Saving


def state_of(session: Session, image: int | None) -> State:
    failure, reader, scorer = session.workers.failure, session.reader, session.scorer
    try:
        session.editor.sync()
    except HarmonicsError as error:
        failure = str(error)
    cards, saving = Cards(session), session.saver.status
    now, found = cards.now, cards.predictions
    is_open = session.images.is_usable
    is_open[now.labelled] = is_open[now.skipped] = False
    random = now.layout.candidates[is_open[now.layout.candidates]][:_NEXT_FEW].tolist()
    # Random images stand in until others have been chosen, so labelling never waits.
    reason, offered = session.advisor.offered
    offered = [row for row in offered if is_open[row]][:_NEXT_FEW]
    recent = (done.image for done in reversed(now.recent))
    labelled, predicted = Counter(now.labels.values()), found.sizes if found else {}
    # A saved classifier may have a cascade, or an adaptation that these labels swayed.
    is_saved = saving.get("version") == now.version
    return State(
        version=now.version,
        predicted_version=found.version if found else None,
        scored_version=now.version if is_saved else scorer.version,
        images=len(is_open),
        read=int(session.images.is_tried.sum()),
        labelled=len(now.labels),
        confirmed=len(now.labels) - len(now.evidence),
        stage=reader.stage,
        failure=failure,
        restored=session.editor.file.restored,
        classes=[
            Class(
                slot=slot,
                name=name,
                key=KEYS[slot : slot + 1],
                labelled=labelled[name],
                predicted=predicted.get(slot, 0),
            )
            for name, slot in now.notes.slots.items()
        ],
        image=None if image is None else cards(image),
        reason=reason if offered else RANDOM,
        offered=[*map(cards, offered or random)],
        random=[*map(cards, random)],
        why_none="" if random else _why_none(now, session.images.is_usable),
        recent=[
            cards(row) for row in dict.fromkeys(recent) if row is not None and row in now.labels
        ],
        last=now.recent[-1].words if now.recent else None,
        score=saving.get("score") if is_saved else scorer.score,
        change=found.change if found else None,
        doubts=len(open_doubts(session)),
        has_map=reader.map is not None,
        has_findings=reader.findings is not None,
        saving=saving,
    )


def _why_none(now: Snapshot, is_usable: Mask) -> str:
    """Count each image without a label under the first cause that keeps it from being offered."""
    rows, layout = np.arange(len(is_usable)), now.layout
    causes = {
        "Not in the training split: {}. Open one in Browse to label it.": ~layout.is_training,
        "Without a group: {}. Give them one in the table.": layout.lacks_group,
        "Empty, or not readable: {}.": ~is_usable,
        "Skipped: {}. Browse can list them.": np.isin(rows, now.skipped),
        "Outside the random sample: {}. Raise --max-images, or use Browse.": rows >= 0,
    }
    is_left = ~np.isin(rows, now.labelled)
    lines = ["The other images are not offered." if is_left.any() else "Every image has a label."]
    for words, applies in causes.items():
        if count := np.sum(is_left & applies):
            lines.append(words.format(f"{count:,}"))
        is_left &= ~applies
    return "\n".join(lines)
