"""The neighbours of the kNN probe."""

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor
from torch.nn.functional import normalize

from neural_harmonics.array_types import Floats
from neural_harmonics.classify.linear import as_float32
from neural_harmonics.classify.splits import Rows
from neural_harmonics.hardware import has_bfloat16

_FEWEST_TO_SHORTLIST = 5000
_SHORTLIST = 3  # times as many as are wanted
_VALUES_AT_ONCE = 2**22
_QUERIES_AT_ONCE, _SIMILARITIES_AT_ONCE = 1024, 2**24
_THREADS = ThreadpoolController()


def nearest_by_cosine(known: Floats, queries: Floats, k: int) -> Rows:
    """The rows of `known` that are nearest to each query.

    bfloat16 multiplies three times as fast, so among many rows it makes a shortlist, which is
    then ranked in float32.
    """
    table = torch.from_numpy(known)
    if len(known) < _FEWEST_TO_SHORTLIST or not has_bfloat16(torch.device("cpu")):
        return _exactly(normalize(table.float()).numpy(), queries, k)
    asked = torch.from_numpy(queries)
    shortlists, found = _shortlists(table, asked, _SHORTLIST * k), []
    step = 1 + _VALUES_AT_ONCE // (8 * _SHORTLIST * k * known.shape[1])
    for part, rows in zip(asked.split(step), shortlists.split(step), strict=True):
        candidates = table[rows].float()
        cosines = (candidates @ part.float()[..., None])[..., 0] / candidates.norm(dim=2).clamp(
            1e-12
        )
        found.append(rows.gather(1, cosines.topk(k).indices))
    return torch.cat(found).numpy()


def _exactly(unit: Floats, queries: Floats, k: int) -> Rows:
    step = min(_QUERIES_AT_ONCE, 1 + _SIMILARITIES_AT_ONCE // len(unit))
    parts = np.split(queries, range(step, len(queries), step))
    # NumPy multiplies faster, and torch selects faster, but its idle threads would spin.
    with _THREADS.limit(limits=1, user_api="openmp"):
        similarities = (torch.from_numpy(as_float32(part) @ unit.T) for part in parts)
        return torch.cat([part.topk(k).indices for part in similarities]).numpy()


def _shortlists(table: Tensor, queries: Tensor, count: int) -> Tensor:
    step = max(count, _VALUES_AT_ONCE // max(table.shape[1], _QUERIES_AT_ONCE))
    mean = normalize(table[:: 1 + len(table) // step].float()).mean(0)

    # Features share a large mean direction, which would use up the few digits of bfloat16.
    def centred(part: Tensor) -> Tensor:
        return normalize(part.float()).sub_(mean)

    asked = [centred(part).bfloat16() for part in queries.split(_QUERIES_AT_ONCE)]
    best = [
        (torch.empty(len(part), 0), torch.empty(len(part), 0, dtype=torch.long)) for part in asked
    ]
    for start in range(0, len(table), step):
        block = centred(table[start : start + step])
        offsets, rounded = block @ mean, block.bfloat16()
        for i, part in enumerate(asked):
            new = ((part @ rounded.T) + offsets).topk(min(count, len(block)), sorted=False)
            scores, rows = best[i]
            kept = torch.cat([scores, new.values], 1).topk(count, sorted=False)
            best[i] = kept.values, torch.cat([rows, new.indices + start], 1).gather(1, kept.indices)
    return torch.cat([rows for _, rows in best])
