"""Setting a classifier's thresholds from held-out predictions, and scoring them without a leak.

A recall is met by raising one bias. So the likeliest class is still the answer, in every table, map
and exported file, and no code that reads the probabilities can overlook the threshold.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from neural_harmonics.array_types import Mask, Matrix
from neural_harmonics.classify.false_alarms import groups_needed, threshold_for
from neural_harmonics.classify.head import Head
from neural_harmonics.classify.layer import Answers
from neural_harmonics.classify.rules import Recall, Rules, called, column_of, having
from neural_harmonics.classify.side_scores import RecallScore, ReviewScore, two_sided
from neural_harmonics.classify.splits import Labels, Rows, assign_folds, strata_of
from neural_harmonics.classify.targets import Target
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.metrics.intervals import Interval, share_interval

_FOLDS, _POINTS_OF_CURVE = 10, 100
# A class that a fold never saw has no chance at all.
_LEAST_CHANCE = 1e-15
_ABOVE_ANY_CONFIDENCE = 2.0


class HeldOut(NamedTuple):
    """Predictions that were made without their own labels."""

    outputs: Matrix
    answers: Answers
    groups: Labels

    def part(self, rows: Rows | Mask) -> "HeldOut":
        return HeldOut(self.outputs[rows], self.answers[rows], self.groups[rows])


class Decided(NamedTuple):
    outputs: Matrix
    to_review: Mask


@dataclass(frozen=True)
class Thresholds:
    """`shifts` is added to the logits, and `rules` has the least confidence."""

    target: Target
    rules: Rules
    shifts: Matrix
    missed: Interval | None

    @classmethod
    def of(cls, target: Target, rules: Rules, held: HeldOut) -> Self:
        """As `_set`, but it refuses labels that are too few."""
        among = np.ones(len(held.groups), bool)
        if recall := rules.recall and Recall.read(rules.recall):
            among = having(held.answers, column_of(target, recall.name))
        if rules.has_thresholds and len(np.unique(held.groups[among])) < 2:
            raise HarmonicsError(
                "Too few labels can be held out to set a threshold. Label more images, or more "
                "groups" + (f", of {recall.name} above all." if recall else ".")
            )
        return cls._set(target, rules, held)

    @classmethod
    def _set(cls, target: Target, rules: Rules, held: HeldOut) -> Self:
        shifts, missed = np.zeros(len(target.names)), None
        if rules.recall:
            name, share = Recall.read(rules.recall)
            if (own := having(held.answers, column := column_of(target, name))).any():
                shortfalls = -_leads(target, held.outputs[own], column).astype(np.float32)
                shift, missed = threshold_for(shortfalls, held.groups[own], 1 - share, True)
                shifts[column] = max(shift, 0)  # Nobody asks to find fewer.
        found = cls(target, rules, shifts, missed)
        if not rules.accuracy:
            return found
        outputs = found.shifted(held.outputs)
        hits, confidences = target.measure(outputs, held.answers), target.confidences(outputs)
        least = _least_confidence(confidences, hits, held.groups, rules.accuracy)
        return replace(found, rules=replace(rules, least_confidence=least))

    def shifted(self, outputs: Matrix) -> Matrix:
        if not self.shifts.any():
            return outputs
        return self.target.activate(_logits(self.target, outputs) + self.shifts)

    def applied_to(self, head: Head) -> Head:
        weights = np.vstack([head.weights[:-1], head.weights[-1] + self.shifts])
        return replace(
            head, weights=weights if self.shifts.any() else head.weights, rules=self.rules
        )

    def decide(self, outputs: Matrix) -> Decided:
        to_review = self.rules.to_review(self.target, outputs := self.shifted(outputs))
        return Decided(outputs, np.zeros(len(outputs), bool) if to_review is None else to_review)

    def across_folds(self, held: HeldOut, seed: int) -> Decided:
        """Decide each image by the thresholds that the other folds would have set."""
        found = self.decide(held.outputs.copy())
        if self.rules.has_thresholds:
            folds = assign_folds(strata_of(held.answers), held.groups, _FOLDS, seed)
            for own in folds == np.unique(folds)[:, None]:
                theirs = self._set(self.target, self.rules, held.part(~own))
                found.outputs[own], found.to_review[own] = theirs.decide(held.outputs[own])
        return found

    def recall_score(self, held: HeldOut, scored: HeldOut, decided: Decided) -> RecallScore | None:
        """`held` set the threshold. `scored` has the outputs from before the shift."""
        if not (self.rules.recall and (missed := self.missed)):
            return None
        name, share = Recall.read(self.rules.recall)
        column = column_of(self.target, name)
        is_member, is_called = (
            having(scored.answers, column),
            called(self.target, decided.outputs, column),
        )
        return RecallScore(
            name,
            share,
            *two_sided(is_called, is_member, scored.groups),
            expected=Interval(1 - missed.value, 1 - missed.high, 1 - missed.low),
            groups=len(np.unique(held.groups[having(held.answers, column)])),
            groups_needed=groups_needed(1 - share),
            odds=float(np.exp(self.shifts[column])),
            curve=_curve(_leads(self.target, scored.outputs, column), is_member),
        )

    def review_score(self, scored: HeldOut, decided: Decided) -> ReviewScore | None:
        if not (asked := self.rules.accuracy) or (least := self.rules.least_confidence) is None:
            return None
        hits, kept = self.target.measure(decided.outputs, scored.answers), ~decided.to_review
        return ReviewScore(
            asked,
            least if least <= 1 else None,
            share_interval(decided.to_review.astype(np.float64), scored.groups),
            share_interval(hits[kept], scored.groups[kept]) if kept.any() else None,
            groups_needed(1 - asked),
        )


def _logits(target: Target, outputs: Matrix) -> Matrix:
    logs = np.log(outputs.clip(_LEAST_CHANCE))
    return logs - np.log((1 - outputs).clip(_LEAST_CHANCE)) if target.kind == "tags" else logs


def _leads(target: Target, outputs: Matrix, column: int) -> Matrix:
    """How far each image's logit for that class or tag is above what would make it the answer."""
    logits = _logits(target, outputs)
    rivals = 0 if target.kind == "tags" else np.delete(logits, column, 1).max(1)
    return logits[:, column] - rivals


def _least_confidence(confidences: Matrix, hits: Matrix, groups: Labels, accuracy: float) -> float:
    """Keep as many as can be kept, as in Jin and Candès's conformal selection.

    Each group has one vote, and the group to come is counted as kept and wrong.
    """
    order = np.argsort(-confidences, kind="stable")
    votes, ranked = 1 / np.bincount(groups)[groups[order]], confidences[order]
    errors = (1 + np.cumsum(votes * (1 - hits[order]))) / (1 + np.cumsum(votes))
    holds = (errors <= 1 - accuracy + 1e-9) & (np.diff(ranked, append=-1) < 0)
    return float(ranked[holds][-1]) if holds.any() else _ABOVE_ANY_CONFIDENCE


def _curve(leads: Matrix, is_member: Mask) -> list[list[float]]:
    if is_member.all() or not is_member.any():
        return []
    own, others = np.sort(leads[is_member]), np.sort(leads[~is_member])
    cuts = np.unique(np.quantile(own, np.linspace(0, 1, _POINTS_OF_CURVE), method="lower"))
    shares = np.searchsorted(others, cuts) / len(others), 1 - np.searchsorted(own, cuts) / len(own)
    return [[0.0, 1.0], *np.column_stack(shares).round(4).tolist(), [1.0, 0.0]]
