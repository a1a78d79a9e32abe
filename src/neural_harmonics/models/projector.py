"""The head between the backbone and the loss."""

from collections.abc import Sequence
from itertools import pairwise

from torch import nn


def build_projector(inputs: int, widths: Sequence[int]) -> nn.Sequential:
    """Linear layers of the given widths, with BatchNorm and ReLU between them."""
    layers: list[nn.Module] = []
    for before, after in pairwise([inputs, *widths]):
        if layers:
            layers += [nn.BatchNorm1d(before), nn.ReLU(inplace=True)]
        layers.append(nn.Linear(before, after, bias=False))
    return nn.Sequential(*layers)
