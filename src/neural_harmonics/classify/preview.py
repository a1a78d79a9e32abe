"""A classifier's answer from a small image, and whether that answer can stand."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from neural_harmonics.array_types import Floats, Mask, Matrix
from neural_harmonics.classify.layer import Weights, logits_of, scaling
from neural_harmonics.classify.novelty import UNUSUAL, Novelty
from neural_harmonics.classify.targets import Classes

# The accuracy that previews may cost, by the classifier's own probabilities.
_MOST_LOSS = 0.0025
# For each summary, once they are standardised.
_PENALTY = 0.3


@dataclass(frozen=True)
class Preview:
    """A layer from the summaries of a shrunk image to the logits that the whole one would give.

    Attributes:
        novelty: That of the shrunk images' own features.
        least_margin: An answer stands if its logit leads the next by more than this.
    """

    weights: Weights
    novelty: Novelty
    least_margin: float

    @classmethod
    def fit(
        cls, summaries: Floats, logits: Floats, start: Weights, width: int, seed: int
    ) -> tuple[Self, float]:
        """Also return the share of images that will be in doubt. It needs no labels.

        Ridge regression corrects the layer `start`. The first `width` summaries are the features.
        """
        mean, std = scaling(summaries)
        table, gaps = (summaries - mean) / std, logits - logits_of(start, summaries)
        gram = table @ table.T
        gram[np.diag_indices(len(gram))] += _PENALTY * table.shape[1]
        # The constant stands for a bias that is not penalised. Without it, a row that is left out
        # could be told from the others, since they sum to zero.
        inverse = np.linalg.inv(gram + np.float32(table.shape[1]))
        duals = inverse @ (gaps - (offset := gaps.mean(0)))
        slopes = table.T @ duals / std[:, None]
        bias = offset + table.shape[1] * duals.sum(0) - mean @ slopes
        left_out = logits - duals / inverse.diagonal()[:, None]

        least = _least_margin(left_out, logits)
        novelty = Novelty.fit(summaries[:, :width], seed)
        share = 1 - UNUSUAL * float(np.mean(_margins(left_out) > least))
        return cls(start + np.vstack([slopes, bias]), novelty, least), share

    def __call__(self, summaries: Floats) -> tuple[Floats, Matrix, Mask]:
        """Return the logits, the novelty, and which images must be seen at their full size.

        Those include any that are unlike the images on which the margin was chosen.
        """
        logits = logits_of(self.weights, summaries)
        novelty = self.novelty(summaries[:, : len(self.novelty.centre)])
        return logits, novelty, ~(_margins(logits) > self.least_margin) | (novelty > UNUSUAL)


def _margins(logits: Floats) -> Floats:
    second, first = np.partition(logits, -2)[:, -2:].T
    return first - second


def _least_margin(previews: Floats, logits: Floats) -> float:
    """The loss is bounded over the images and over the classes, so no rare class is given up."""
    chances, decided = Classes([]).activate(logits), logits.argmax(1)
    losses = chances.max(1) - chances[np.arange(len(logits)), previews.argmax(1)]
    counts, order = np.bincount(decided), np.argsort(-(margins := _margins(previews)))
    of_classes = losses / counts[decided] / np.count_nonzero(counts)
    totals = np.maximum(np.cumsum(losses[order]) / len(losses), np.cumsum(of_classes[order]))
    refused = order[totals > _MOST_LOSS]
    return float(margins[refused[0]]) if len(refused) else 0.0
