"""Measures of embeddings that need no labels. The names in `__all__` are public.

Each takes an array (n, d), which may be mapped from disk, and reads it in blocks, in float64.
"""

from neural_harmonics.metrics.discriminant import lidar
from neural_harmonics.metrics.graphs import agreement
from neural_harmonics.metrics.measures import (
    alpha_req,
    coherence,
    condition_number,
    effective_rank,
    leverages,
    nesum,
    self_cluster,
    stable_rank,
)

__all__ = [
    "agreement",
    "alpha_req",
    "coherence",
    "condition_number",
    "effective_rank",
    "leverages",
    "lidar",
    "nesum",
    "self_cluster",
    "stable_rank",
]
