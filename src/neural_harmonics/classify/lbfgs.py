"""L-BFGS for many convex problems at once. SciPy's takes one, and costs more than a small one."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from neural_harmonics.array_types import Floats, Matrix

_MEMORY, _MOST_STEPS = 10, 1000
# A step must gain this share of what its slope promised, which is Armijo's rule.
_SUFFICIENT = 1e-4
# A smaller gain is lost in the rounding of float32.
_LEAST_GAIN = 1e-8

# A step, the change of the gradient over it, and 1 over their product.
_Pair = tuple[Floats, Floats, Floats]


def minimise(
    objective: Callable[[Floats], tuple[Matrix, Floats]], points: Floats, tolerance: float
) -> Floats:
    """Move each row of `points` until no slope exceeds `tolerance`. No row sways another.

    `objective` gives each row's value and gradient. Its curvature should be about 1.
    """
    values, slopes = objective(points)
    history: deque[_Pair] = deque(maxlen=_MEMORY)
    scales, lengths = np.ones((2, len(points), 1), np.float32)
    is_open = np.ones_like(scales, bool)
    for _ in range(_MOST_STEPS):
        steps = -lengths * _direction(slopes, history, scales)
        promised = -_dot(steps, slopes)
        is_open &= (np.abs(slopes).max(1, keepdims=True) > tolerance) & (promised > _LEAST_GAIN)
        if not is_open.any():
            break
        steps *= is_open
        new_values, new_slopes = objective(points + steps)
        # Even a step that went too far has measured the curvature.
        changes = new_slopes - slopes
        is_curved = (curvatures := _dot(steps, changes)) > _LEAST_GAIN**2
        inverses = np.divide(1, curvatures, np.zeros_like(scales), where=is_curved)
        history.append((steps, changes, inverses))
        np.divide(curvatures, _dot(changes, changes), scales, where=is_curved)
        is_better = (values - new_values)[:, None] >= _SUFFICIENT * promised
        points, slopes = points + is_better * steps, np.where(is_better, new_slopes, slopes)
        values = np.where(is_better[:, 0], new_values, values)
        lengths = np.where(is_better, 1, lengths / 2)
    return points


def _direction(slopes: Floats, history: Sequence[_Pair], scales: Floats) -> Floats:
    """Multiply by the estimate of the inverse Hessian, with Nocedal's two loops."""
    direction, shares = slopes.copy(), []
    for steps, changes, inverses in reversed(history):
        shares.append(inverses * _dot(steps, direction))
        direction -= shares[-1] * changes
    direction *= scales
    for steps, changes, inverses in history:
        direction += (shares.pop() - inverses * _dot(changes, direction)) * steps
    return direction


def _dot(first: Floats, second: Floats) -> Floats:
    return np.vecdot(first, second)[:, None]
