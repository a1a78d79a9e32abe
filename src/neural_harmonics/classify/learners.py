"""The two ways from labels to one linear layer: regression on them alone, and completion."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, Self

import numpy as np
from scipy import linalg, sparse
from scipy.special import logit
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import normalize

from neural_harmonics.array_types import Floats, Mask, Matrix
from neural_harmonics.classify.head import Head
from neural_harmonics.classify.layer import Answers, Weights, logits_of, scaling, standardised
from neural_harmonics.classify.linear import LogisticSolver, fit_linear
from neural_harmonics.classify.splits import Labels, Rows
from neural_harmonics.classify.targets import Target
from neural_harmonics.spectral.label_completion import LabelGraph, class_weights
from neural_harmonics.threads import one_thread

Method = Literal["completion", "regression"]

# Up to this many, labels are cross-validated, and completed over the graph.
MOST_FEW_LABELS = 2000

# If the labels times the classes exceed this, so many fits would take minutes.
_MOST_CELLS = 200_000
_FEWEST_UNLABELLED, _SMOOTHING_STEPS = 50, 2
# So few labels cannot tune a penalty, and accuracy hardly depends on it.
_PENALTY = 10.0
# This is the penalty for each row, on standardised features.
_RIDGE_PENALTY = 0.1
_RIDGE_PENALTIES = np.logspace(-2, 6, 17)


def has_few_labels(count: int, target: Target) -> bool:
    return count <= min(MOST_FEW_LABELS, _MOST_CELLS / len(target.names))


class Pool:
    """Standardised features, and what completion needs of them that no label changes."""

    def __init__(self, features: Floats) -> None:
        self.mean, self.std = scaling(features)
        self.features = standardised(features, (self.mean, self.std))

    def reordered(self, order: Rows) -> Self:
        """Put the rows in another order, which is far quicker than making a new pool."""
        other = copy.copy(self)
        other.features = self.features[order]
        vars(other).pop("smoothed", None)
        if len(order) > _FEWEST_UNLABELLED:
            other.graph, other.ridge = self.graph.reordered(order), self.ridge[:, order]
        return other

    @cached_property
    def graph(self) -> LabelGraph:
        return LabelGraph(normalize(self.features))

    @cached_property
    def smoothed(self) -> Floats:
        """Each image's direction, averaged over the graph."""
        points = normalize(self.features)
        for _ in range(_SMOOTHING_STEPS):
            points = self.graph.average(points)
        return normalize(points)

    @cached_property
    def ridge(self) -> Floats:
        """The matrix that turns targets for all the images into the weights of ridge regression."""
        count, width = self.features.shape
        gram = self.features.T @ self.features + _RIDGE_PENALTY * count * np.eye(width)
        with one_thread():
            return linalg.inv(gram).astype(np.float32) @ self.features.T


class Learner:
    """Fits any subset of the labels, so that a fold never sees the others.

    `features` has a row for each of `answers`, and then one for each unlabelled image.
    """

    def __init__(
        self,
        features: Floats | Pool,
        target: Target,
        answers: Answers,
        groups: Labels,
        seed: int,
        is_balanced: bool = False,
    ) -> None:
        self.target, self.answers, self.groups, self.seed = target, answers, groups, seed
        self.pool = pool = features if isinstance(features, Pool) else Pool(features)
        self.features, self.mean, self.std = pool.features, pool.mean, pool.std
        self.has_few_labels = has_few_labels(len(answers), target)
        self.has_unlabelled = len(self.features) - len(answers) >= _FEWEST_UNLABELLED
        self.can_complete = (
            target.kind == "classes"
            and self.has_few_labels
            and self.has_unlabelled
            and not is_balanced
        )
        self.usual_method: Method = "completion" if self.can_complete else "regression"
        self.is_balanced = is_balanced

    def on(self, features: Floats) -> Self:
        """A learner for the same labels, on other features of the same images."""
        given = self.target, self.answers, self.groups, self.seed, self.is_balanced
        return type(self)(features, *given)

    def fit(self, rows: Rows) -> dict[Method, Weights]:
        """Fit each method to the labels at `rows`. A class with none there gets a bias of −∞."""
        return next(self.fit_each(np.isin(np.arange(len(self.answers)), rows)[None]))

    def fit_each(self, subsets: Mask) -> Iterator[dict[Method, Weights]]:
        """Do as `fit` does for the labels that each row of `subsets` marks."""
        each = [np.flatnonzero(subset) for subset in subsets]
        is_small = self.has_few_labels and self.target.kind != "number"
        solved = self._solver.fit_each(_PENALTY, subsets) if is_small else map(self._tuned, each)
        for rows, weights in zip(each, solved, strict=True):
            weights[-1] += self._adjustment(self.answers[rows])
            fitted: dict[Method, Weights] = {"regression": weights}
            if self.can_complete:
                fitted["completion"] = self._complete(rows, weights)
            yield fitted

    def head(self, weights: Weights) -> Head:
        """Make the layer that applies fitted weights to the features of any images."""
        return Head(self.target, self.mean, self.std, weights)

    def head_by(self, method: Method, factor: float) -> Head:
        """Fit all the labels, by a method and a calibration that were chosen on fewer of them."""
        fitted = self.fit(np.arange(len(self.answers)))
        holds = self.has_few_labels and method in fitted
        return self.head(factor * fitted[method] if holds else fitted["regression"])

    def _tuned(self, rows: Rows) -> Weights:
        """The regression with the penalty that suits these labels best."""
        is_whole = len(rows) == len(self.features)
        features = self.features if is_whole else self.features[rows]
        answers, outputs = self.answers[rows], len(self.target.names)
        if self.target.kind == "number":
            ridge = RidgeCV(_RIDGE_PENALTIES).fit(features.astype(np.float64), answers)
            return np.append(ridge.coef_, ridge.intercept_)[:, None]
        return fit_linear(features, answers, outputs, self.seed, self.groups[rows])

    def _adjustment(self, answers: Answers) -> Matrix | float:
        """Balancing is logit adjustment: the prior that the labels imply is taken off the bias."""
        if self.target.kind == "tags" and self.is_balanced:
            return -logit((answers.sum(0) + 0.5) / (len(answers) + 1))
        if self.target.kind == "classes" and (self.is_balanced or self.has_few_labels):
            counts = np.bincount(answers, minlength=len(self.target.names))
            shares = 1 / counts.clip(1) if self.is_balanced else class_weights(counts)
            return np.where(counts, np.log(shares), -np.inf)
        return 0.0

    def _complete(self, rows: Rows, regression: Weights) -> Weights:
        """Label every image by the graph and by `regression` together, and fit to them all.

        The graph votes as it does in `LabelCompleter`. Alone, it fails where neighbours differ in
        their class, as with a small defect.
        """
        one_hot = np.eye(len(self.target.names), dtype=np.float32)
        given = one_hot[self.answers[rows]]
        counts, sources = given.sum(0), np.zeros((len(self.answers), len(one_hot)), np.float32)
        sources[rows] = given
        # One solve for each label pays only over many folds.
        heat = self._diffused(sources) if len(rows) == len(sources) else self._heat @ sources
        votes = self.pool.graph.votes(heat, counts)
        votes /= max(votes.max(1).mean(), np.finfo(np.float32).tiny)
        votes += self.target.activate(logits_of(regression, self.features))
        completed = one_hot[np.where(counts, votes, -np.inf).argmax(1)]
        completed[rows] = given
        bias = np.where(counts, completed.mean(0), -np.inf)
        return np.vstack([self.pool.ridge @ completed, bias])

    @cached_property
    def _solver(self) -> LogisticSolver:
        return LogisticSolver(
            self.features[: len(self.answers)], self.answers, len(self.target.names)
        )

    @cached_property
    def _heat(self) -> Floats:
        """The heat that each labelled image spreads to each image. It depends on no label."""
        return self._diffused(sparse.eye_array(len(self.answers)))

    def _diffused(self, sources: Floats | sparse.sparray) -> Floats:
        """Spread `sources`, which has a row for each labelled image, over all the images."""
        count = len(self.answers)
        padded = sparse.eye_array(len(self.features), count) @ sparse.csr_array(sources)
        return self.pool.graph.diffuse(padded, count)
