"""Shrinking a transformer's position embeddings, once, for images smaller than its own.

transformers samples the stored grid at a few places, and so may land on a row or a column that is
unlike its neighbours. That costs DINOv2 ten points on CIFAR-10 at 112 px. timm averages over the
grid as it loads a model, and the same is done here.
"""

import math
import re
from collections.abc import Mapping

from timm.layers.pos_embed import resample_abs_pos_embed
from torch import Tensor

_TABLE = re.compile(r"(^|\.)pos(ition)?_embed(dings?)?(\.weight)?$")


def holds_positions(name: str) -> bool:
    """Whether either library gives this name to a table with a row for each position."""
    return _TABLE.search(name) is not None


def with_fewer_positions(
    weights: Mapping[str, Tensor], places: Mapping[str, Tensor]
) -> dict[str, Tensor] | None:
    """Fit `weights` to the shapes of `places`, if smaller square grids are all that differs."""
    fitted = dict(weights)
    changed = [name for name in weights if weights[name].shape != places[name].shape]
    for name in changed:
        table, shape = weights[name], places[name].shape
        if not holds_positions(name):
            return None
        # The rows of tokens that have no position, such as the class token, come first.
        tokens = table.shape[-2] - math.isqrt(table.shape[-2]) ** 2
        side = math.isqrt(max(shape[-2] - tokens, 1))
        if not tokens + side**2 == shape[-2] < table.shape[-2]:
            return None
        rows = table.reshape(1, -1, table.shape[-1])
        shrunk = resample_abs_pos_embed(rows, [side, side], None, tokens, "bicubic", antialias=True)
        fitted[name] = shrunk.reshape(shape).contiguous()
    return fitted if changed else None
