"""Standardising features and applying a linear layer to them. `linear` solves for the weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.array_types import Floats, as_float32

Weights = NDArray[np.float64]  # (d + 1, outputs); the last row is the bias
# A class for each row or, for tags, a row of booleans.
Answers = NDArray[Any]

_SMALLEST_RELATIVE_STD = 0.01
_VALUES_AT_ONCE = 2**19


def scaling(features: Floats) -> tuple[Floats, Floats]:
    """Compute the mean and the deviation that standardise `features`."""
    parts = np.array_split(features, 1 + features.size // _VALUES_AT_ONCE)
    total = sum(as_float32(part).sum(0, dtype=np.float64) for part in parts)
    mean = np.asarray(total / len(features), np.float32)
    squares = sum(np.square(as_float32(part) - mean).sum(0, dtype=np.float64) for part in parts)
    std = np.sqrt(squares / len(features)).astype(np.float32)
    # A feature that barely varies is noise, and standardising must not blow it up.
    return mean, np.maximum(std, _SMALLEST_RELATIVE_STD * std.mean() + 1e-12)


def standardised(features: Floats, scale: tuple[Floats, Floats] | None = None) -> Floats:
    """Return a standardised copy. `scale` is a mean and a deviation, by default the rows' own."""
    mean, std = scale or scaling(features)
    centred = features - mean
    centred /= std
    return centred


def logits_of(weights: Weights, features: Floats) -> Floats:
    logits = features @ weights[:-1].astype(np.float32, copy=False)
    logits += weights[-1].astype(np.float32)
    return logits
