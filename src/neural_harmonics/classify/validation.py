"""Out-of-fold predictions, and the choice between completion and regression inside each fold."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from neural_harmonics.array_types import Floats, Mask, Matrix
from neural_harmonics.classify.layer import Weights, logits_of
from neural_harmonics.classify.learners import Learner, Method
from neural_harmonics.classify.splits import Labels, Rows, assign_folds, hold_out, strata_of
from neural_harmonics.classify.task import HELD_OUT_SHARE
from neural_harmonics.metrics.intervals import standard_error
from neural_harmonics.spectral.label_completion import inverse_temperature
from neural_harmonics.threads import one_thread

# Each fold leaves fewer labels to learn from, which matters most when they are scarce.
MOST_SCARCE = 200
_FOLDS_AND_REPEATS = {True: (10, 3), False: (5, 1)}


class Alternative(NamedTuple):
    """The features that would have been chosen without some labels, and so must score those.

    Attributes:
        scores: Whether each labelled image is one of those.
    """

    features: Floats
    scores: Mask


@dataclass(frozen=True)
class Validated:
    """The weights from all the labels, and predictions for labels that their maker never saw.

    Attributes:
        rows: The labelled images that were predicted.
        outputs: The mean over the repeats, for each of them.
        folds: Each row's fold in the first repeat. None if there was no cross-validation.
        factor: What calibration multiplied the weights by.
    """

    method: Method
    weights: Weights
    rows: Rows
    outputs: Matrix
    folds: Labels | None = None
    factor: float = 1.0

    @classmethod
    def of(
        cls, learner: Learner, has_test_set: bool = False, alternatives: Sequence[Alternative] = ()
    ) -> Self:
        """With a test set, only what the choice and the calibration need is computed."""
        found = cls._of_one(learner, has_test_set)
        for features, scores in alternatives:
            if (theirs := scores[found.rows]).any():
                found.outputs[theirs] = cls._of_one(learner.on(features), False).outputs[theirs]
        return found

    @classmethod
    def _of_one(cls, learner: Learner, has_test_set: bool) -> Self:
        everything, target = np.arange(len(learner.answers)), learner.target
        if learner.has_few_labels:
            return cls._across_folds(learner, has_test_set)
        kept, held = hold_out(
            strata_of(learner.answers), HELD_OUT_SHARE, learner.seed, learner.groups
        )
        held = held[:0] if has_test_set else held
        final = learner.fit(everything)["regression"]
        weights = learner.fit(kept)["regression"] if len(held) else final
        outputs = target.activate(logits_of(weights, learner.features[held]))
        return cls("regression", final, held, outputs)

    @classmethod
    def _across_folds(cls, learner: Learner, has_test_set: bool) -> Self:
        everything, target = np.arange(len(learner.answers)), learner.target
        count, repeats = _FOLDS_AND_REPEATS[is_scarce := len(everything) <= MOST_SCARCE]
        fitted, strata = learner.fit(everything), strata_of(learner.answers)
        method = learner.usual_method
        count = min(count, len(np.unique(learner.groups)))
        # With one group to a class, every fold would lack the class that it is asked for.
        if count < 3 or not len(hold_out(strata, HELD_OUT_SHARE, 0, learner.groups)[1]):
            return cls(method, fitted[method], everything[:0], np.empty((0, len(target.names))))

        seeds = range(learner.seed, learner.seed + repeats)
        with one_thread() if is_scarce else nullcontext():
            splits = [
                _Folds(learner, assign_folds(strata, learner.groups, count, s)) for s in seeds
            ]
            logits = {m: np.stack([split.logits[m] for split in splits]) for m in fitted}
            factors = {m: _calibration(learner, logits[m]) for m in fitted}
            outputs = {m: target.activate(factors[m] * logits[m]) for m in fitted}
            method = _choose(learner, logits, everything)
            found = outputs[method]
            if learner.can_complete and not has_test_set:
                # A choice that was made without a label holds for it in every repeat.
                completes = splits[0].completes()[:, None]
                found = np.where(completes, outputs["completion"], outputs["regression"])
        factor = factors[method]
        return cls(
            method, factor * fitted[method], everything, found.mean(0), splits[0].folds, factor
        )


class _Folds:
    """One division of the labels, with each method's out-of-fold logits."""

    def __init__(self, learner: Learner, folds: Labels) -> None:
        self._learner, self.folds, self._count = learner, folds, folds.max() + 1
        self.logits: dict[Method, Floats] = {}
        held = folds == np.arange(self._count)[:, None]
        for mask, fitted in zip(held, learner.fit_each(~held), strict=True):
            self._predict(self.logits, mask, fitted)

    def completes(self) -> np.ndarray:
        """For each row, whether cross-validation within the other folds chooses completion."""
        folds = self.folds
        inner: list[dict[Method, Floats]] = [{} for _ in range(self._count)]
        # A fit without two folds is an inner fold for each of them.
        pairs = list(combinations(range(self._count), 2))
        each = self._learner.fit_each(np.array([~np.isin(folds, pair) for pair in pairs]))
        for (first, second), fitted in zip(pairs, each, strict=True):
            self._predict(inner[first], folds == second, fitted)
            self._predict(inner[second], folds == first, fitted)
        choices = [
            _choose(self._learner, {m: x[None] for m, x in found.items()}, folds != fold)
            for fold, found in enumerate(inner)
        ]
        return (np.array(choices) == "completion")[folds]

    def _predict(
        self, into: dict[Method, Floats], mask: np.ndarray, fitted: dict[Method, Weights]
    ) -> None:
        features = self._learner.features[: len(mask)][mask]
        for method, weights in fitted.items():
            table = into.setdefault(method, np.zeros((len(mask), weights.shape[1]), np.float32))
            table[mask] = logits_of(weights, features)


def _choose(learner: Learner, logits: dict[Method, Floats], rows: np.ndarray) -> Method:
    """Completion usually wins with few labels, so regression must lead by a standard error."""
    if not learner.can_complete:
        return "regression"
    hits = {m: (x.argmax(-1) == learner.answers).mean(0)[rows] for m, x in logits.items()}
    lead = hits["regression"] - hits["completion"]
    is_clear = lead.mean() > standard_error(lead, learner.groups[rows])
    return "regression" if is_clear else "completion"


def _calibration(learner: Learner, logits: Floats) -> float:
    """One repeat is enough for one number, and more would overstate how many labels there are."""
    if learner.target.kind == "number":
        return 1.0
    if learner.target.kind == "classes":
        return inverse_temperature(logits[0], learner.answers)
    either = np.column_stack([np.zeros(logits[0].size), logits[0].ravel()])
    return inverse_temperature(either, learner.answers.ravel().astype(np.intp))
