"""Every measure of one set of embeddings, and what they amount to in words."""

import math
from collections.abc import Callable
from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.metrics import measures
from neural_harmonics.metrics.cloud import Cloud

_UNUSUAL_ROWS = 10
_FEWEST_ROWS = 20
# Rows that differ by less than this share of their size differ by float16's rounding.
_LEAST_SPREAD = 1e-3
_COLLAPSED_RANK, _NARROW_SHARE = 3, 0.1
# Noise's largest singular value is near √n + √d times its deviation (Marchenko and Pastur).
_NOISE_MARGIN = 1.1
_FEWEST_COLUMNS_OF_NOISE = 16
_OUTLIER_RATIO, _MOST_COPIES, _ROWS_COMPARED = 10, 0.25, 10_000


class UnusualRow(TypedDict):
    """A row that stands out. Its `leverage` is a multiple of the mean leverage."""

    row: int
    leverage: float
    id: str


class Measures(TypedDict):
    """The measures of one array.

    A measure that has no finite value is None, as is the reference's own `agreement`.
    """

    verdict: str
    reason: str
    rows: int
    columns: int
    effective_rank: float | None
    centred_effective_rank: float | None
    stable_rank: float | None
    nesum: float | None
    condition_number: float | None
    alpha_req: float | None
    self_cluster: float | None
    coherence: float | None
    coherence_q99: float | None
    unusual: list[UnusualRow]
    agreement: NotRequired[float | None]


class Diagnosis(Measures):
    """What `diagnose` finds in one file."""

    format: int
    file: str


def diagnosis(x: NDArray[Any], name: Callable[[int], str]) -> tuple[Measures, NDArray[np.float64]]:
    """Return the measures, and each row's leverage over the mean. `name` gives a row's id."""
    cloud = Cloud(x)

    def measured(measure: Callable[..., float], **settings: bool) -> float | None:
        try:
            return value if math.isfinite(value := measure(cloud, **settings)) else None
        except HarmonicsError:
            return None

    has_outliers, scores, unusual = False, np.full(cloud.rows, np.nan), []
    if rank := measured(measures.effective_rank):
        scores = measures.leverages(cloud)
        scores /= scores.mean()
        has_outliers = scores.max() > _OUTLIER_RATIO * np.quantile(scores, 0.9)
        unusual = np.argsort(-scores, kind="stable")[:_UNUSUAL_ROWS].tolist()
    compared = x[:: 1 + len(x) // _ROWS_COMPARED]
    copies = 1 - len({row.tobytes() for row in compared}) / len(compared)
    centred_rank = measured(measures.effective_rank, centre=True)
    verdict, reason = _judged(cloud, centred_rank or 0, has_outliers, copies)
    found: Measures = {
        "verdict": verdict,
        "reason": reason,
        "rows": cloud.rows,
        "columns": cloud.width,
        "effective_rank": rank,
        "centred_effective_rank": centred_rank,
        "stable_rank": measured(measures.stable_rank),
        "nesum": measured(measures.nesum),
        "condition_number": measured(measures.condition_number),
        "alpha_req": measured(measures.alpha_req),
        "self_cluster": measured(measures.self_cluster),
        "coherence": float(scores.max()) if rank else None,
        "coherence_q99": float(np.quantile(scores, 0.99, method="lower")) if rank else None,
        "unusual": [
            {"row": row, "leverage": float(scores[row]), "id": name(row)} for row in unusual
        ],
    }
    return found, scores


def _judged(cloud: Cloud, rank: float, has_outliers: bool, copies: float) -> tuple[str, str]:
    n, d = cloud.rows, cloud.width
    spread, possible = np.linalg.norm(cloud.centred.values), min(n - 1, d)
    if n > 1 and spread <= _LEAST_SPREAD * np.linalg.norm(cloud.raw.values):
        return "collapsed", "Every row is the same, or nearly so."
    if n < _FEWEST_ROWS:
        return "too few rows", f"Judging the rows' spread needs {_FEWEST_ROWS} or more."
    usage = f"The rows spread over about {rank:,.0f} of {possible:,} possible dimensions"
    if copies > _MOST_COPIES:
        return "repeats", f"{copies:.0%} of the rows are exact copies of another. {usage}."
    if has_outliers:
        return "outliers", f"A few rows stand far from the rest: look at the unusual ones. {usage}."
    if rank < min(_COLLAPSED_RANK, possible / 4):
        return "collapsed", f"{usage}. Columns in different units also look so."
    if rank < _NARROW_SHARE * possible:
        return "narrow", f"{usage}. That may suit a few classes, and little else."
    noise = _NOISE_MARGIN * spread * (n**-0.5 + d**-0.5)
    if d >= _FEWEST_COLUMNS_OF_NOISE and cloud.centred.values[0] < noise:
        return "like noise", f"{usage}, and none stands out. Noise and whitened rows look so."
    return "no fault found", f"{usage}."
