"""Which images the page learns from, tests on and offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.array_types import Mask
from neural_harmonics.classify.splits import Rows
from neural_harmonics.data.dataset import draw
from neural_harmonics.data.labels.editing import LabelFile
from neural_harmonics.data.sources.base import Texts
from neural_harmonics.data.sources.splits import HELD_OUT_NAMES, TRAIN_NAMES, UNSPLIT


@dataclass(frozen=True)
class Layout:
    """It follows the data's splits, and the table's splits and groups, as `fit` does.

    Attributes:
        lacks_group: Other images have a group, so a label on this one could not be scored.
        sample: The training images over which `fit` completes the labels.
        candidates: Those that may be offered, in a random order.
    """

    splits: NDArray[np.str_]
    groups: dict[int, str]
    is_training: Mask
    is_test: Mask
    lacks_group: Mask
    sample: Rows
    candidates: Rows

    @classmethod
    def of(
        cls,
        ids: Sequence[str],
        own: list[str],
        file: LabelFile,
        given: Texts,
        new: list[int],
        most: int,
        seed: int,
    ) -> Self:
        """`own` has the data's splits. Any `given` groups take the place of the table's.

        The rows that are `new` may be offered even if the sample lacks them.
        """
        names = [name.lower() for name in own]
        if (stated := file.values["split"]) and file.options.splits is not False:
            names = [stated.get(row) or name or "train" for row, name in enumerate(names)]
        splits, found = np.array(names), {*names}
        preferred = (*TRAIN_NAMES, UNSPLIT) if len(found) > 1 else found
        is_training = splits == next((name for name in preferred if name in found), "train")
        is_test = np.isin(splits, HELD_OUT_NAMES) & ~is_training
        groups = {row: group for row, group in enumerate(given) if group} or file.values["group"]
        lacks_group = np.isin(np.arange(len(splits)), [*groups], invert=True) & bool(groups)
        sample, candidates = (
            rows[draw([ids[row] for row in rows.tolist()], most, seed)]
            for rows in map(np.flatnonzero, (is_training, is_training & ~lacks_group))
        )
        others = np.setdiff1d(np.array(new, np.intp), candidates)
        candidates = np.append(candidates, others[(is_training & ~lacks_group)[others]])
        return cls(splits, groups, is_training, is_test, lacks_group, sample, candidates)

    def test_set(self, labelled: Rows) -> Rows:
        """Return those of the `labelled` rows that give the score, if any do."""
        rows = labelled[self.is_test[labelled]]
        parts = (rows[self.splits[rows] == name] for name in HELD_OUT_NAMES)
        return next(filter(len, parts), rows)
