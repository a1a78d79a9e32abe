"""Predictions that a person confirmed. They teach the final layer, and are evidence of nothing.

Each was made from the other labels. So a fold that learned from them would have seen its own
answers, and one that was scored on them would be scored against itself.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from neural_harmonics.array_types import Floats, Mask
from neural_harmonics.classify.head import Head
from neural_harmonics.classify.learners import Learner, Method
from neural_harmonics.classify.task import Example, group_of
from neural_harmonics.errors import abbreviate
from neural_harmonics.logs import logger


@dataclass(frozen=True)
class Confirmed:
    """`is_pooled` marks these same images among the labelled and unlabelled ones."""

    labels: list[str]
    features: Floats
    is_pooled: Mask
    digests: list[Any]

    @classmethod
    def of(
        cls,
        examples: Sequence[Example],
        features: Floats,
        names: Sequence[str],
        pooled: Sequence[int],
        tests: Sequence[Example],
    ) -> Self | None:
        """Keep those that are of the classes in `names`, and are no relatives of the `tests`.

        `pooled` has the digests of the labelled images, and then of the unlabelled ones.
        """
        if unknown := sorted({each.label for each in examples} - {*names}):
            logger.warning(
                "These have only confirmed predictions, and are not learned: "
                f"{abbreviate(unknown)}. Label some of their images yourself."
            )
        tested = {key for each in tests for key in _keys(each) if key is not None}
        rows = [
            row
            for row, each in enumerate(examples)
            if each.label not in unknown and not _keys(each) & tested
        ]
        digests = {examples[row].digest for row in rows}
        is_pooled = np.array([digest in digests for digest in pooled])
        labels = [examples[row].label for row in rows]
        return cls(labels, features[rows], is_pooled, [*digests]) if rows else None

    def head(self, learner: Learner, pool: Floats, method: Method, factor: float) -> Head:
        """Fit these and the learner's labels, with the `method` and `factor` that those chose."""
        count, target = len(learner.answers), learner.target
        table = np.vstack([pool[:count], self.features, pool[count:][~self.is_pooled[count:]]])
        answers = np.append(learner.answers, [*map(target.names.index, self.labels)])
        groups = np.append(learner.groups, learner.groups.max() + 1 + np.arange(len(self.labels)))
        return Learner(table, target, answers, groups, learner.seed, learner.is_balanced).head_by(
            method, factor
        )


def _keys(example: Example) -> set[Hashable]:
    return {example.digest, group_of(example)}
