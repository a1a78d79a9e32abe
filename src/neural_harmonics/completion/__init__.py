"""Exact matrix completion, and what theory says of it. The names in `__all__` are public."""

from neural_harmonics.completion.bounds import (
    cluster_share,
    nuclear_norm_lower_bound,
    plain_share,
    side_information_share,
)
from neural_harmonics.completion.exact import Completion, minimise_nuclear_norm

__all__ = [
    "Completion",
    "cluster_share",
    "minimise_nuclear_norm",
    "nuclear_norm_lower_bound",
    "plain_share",
    "side_information_share",
]
