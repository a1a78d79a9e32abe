"""Which labelled images train a probe and which test it, with no leak between the two."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.evaluation.splits import Labels, Rows, hold_out, linked
from neural_harmonics.logs import logger

_HELD_OUT_SHARE = 0.2


class Example(NamedTuple):
    """One labelled image. Those that share a `group`, a `file` or a `digest` belong together."""

    label: str
    id: str = ""
    group: str | None = None
    file: Hashable | None = None
    digest: Hashable | None = None


@dataclass(frozen=True)
class Task:
    """Rows index a table of features: the training examples, then any test examples.

    Attributes:
        duplicates: Test images that are exact copies of a training image.
    """

    classes: list[str]
    labels: Labels
    groups: Labels
    train: Rows
    test: Rows
    duplicates: int = 0


def make_task(train: Sequence[Example], test: Sequence[Example] | None, seed: int) -> Task:
    """Match classes by name. Without `test`, whole groups are held out of `train`."""
    classes = sorted({example.label for example in train})
    if len(classes) < 2:
        raise HarmonicsError(f"A probe needs two classes or more, and the data has only {classes}.")
    if strangers := sorted({example.label for example in test or ()} - set(classes)):
        raise HarmonicsError(
            f"The test set has classes that the training set lacks: {', '.join(strangers[:5])}. "
            "Classes match by name, so rename or remove them."
        )
    examples, index = [*train, *(test or ())], {name: i for i, name in enumerate(classes)}
    labels = np.array([index[example.label] for example in examples])
    groups = linked(*zip(*((e.group, e.file, e.digest) for e in examples), strict=True))
    if test is not None:
        _require_whole_groups(train, test)
        rows = np.split(np.arange(len(labels)), [len(train)])
        return Task(classes, labels, groups, rows[0], rows[1], _count_duplicates(train, test))

    kept, held = hold_out(labels, _HELD_OUT_SHARE, seed, groups)
    if not len(held):
        raise HarmonicsError(
            "Each class has one image or one group, so none is left to test on. "
            "Label more, or pass --test."
        )
    whole = ", in whole groups" if any(example.group for example in train) else ""
    logger.info(
        f"With no test set, {len(held):,} of the {len(labels):,} labels are held out{whole}."
    )
    if untested := [classes[label] for label in np.setdiff1d(labels, labels[held])]:
        logger.warning(
            f"Too few images or groups to test these classes: {', '.join(untested[:10])}."
        )
    return Task(classes, labels, groups, kept, held)


def _require_whole_groups(train: Sequence[Example], test: Sequence[Example]) -> None:
    shared = sorted({e.group for e in train if e.group} & {e.group for e in test if e.group})
    if shared:
        raise HarmonicsError(
            f"The training and test sets share these groups: {', '.join(shared[:5])}"
            f"{', …' * (len(shared) > 5)}.\nThat would flatter the score. Put each on one side."
        )


def _count_duplicates(train: Sequence[Example], test: Sequence[Example]) -> int:
    seen = {example.digest: example.id for example in train if example.digest}
    copies = [(example.id, seen[example.digest]) for example in test if example.digest in seen]
    if copies:
        logger.warning(
            f"{len(copies):,} of the {len(test):,} test images are exact copies of training "
            f"images, which flatters the score: {copies[0][0]} is {copies[0][1]}."
        )
    return len(copies)
