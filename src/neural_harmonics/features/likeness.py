"""How alike two images are: the cosine between their standardised features."""

import numpy as np

from neural_harmonics.array_types import Floats, slices, unit_rows
from neural_harmonics.classify.layer import standardised

_ROWS_AT_ONCE = 2048


def directions(features: Floats, scale: tuple[Floats, Floats] | None = None) -> Floats:
    """Standardise the rows and scale them to length 1, so that dot products are cosines."""
    return unit_rows(standardised(features, scale))


def likeness(features: Floats, query: Floats, scale: tuple[Floats, Floats]) -> Floats:
    """Return the cosine between each row and the one row of `query`, once both are standardised."""
    direction, parts = directions(query, scale)[0], slices(len(features), _ROWS_AT_ONCE)
    return np.concatenate([directions(features[part], scale) @ direction for part in parts])
