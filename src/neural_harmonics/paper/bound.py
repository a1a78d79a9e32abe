"""Figure 1: the share of the kernel that theory asks for, against the share that training sees."""

from typing import Literal, TypedDict

from neural_harmonics.completion.bounds import cluster_share

_IMAGES, _CLASSES, _VIEWS, _WIDTH, _EPOCHS = 50_000, 10, 2, 512, 1000


class Bound(TypedDict):
    images: int
    classes: int
    views: int
    dim: int
    side_coherence: float
    c0: float
    class_size_in: Literal["images", "views"]
    observed_share: float
    crossing_epoch: int | None
    sufficient_shares: list[float]


def bound_by_epoch(
    side_coherence: float, c0: float, class_size_in: Literal["images", "views"]
) -> Bound:
    def sufficient(epoch: int) -> float:
        views = _IMAGES * _VIEWS * epoch
        smallest = (_IMAGES if class_size_in == "images" else views) / _CLASSES
        return cluster_share(
            views, smallest_cluster=smallest, side_rank=_WIDTH, side_coherence=side_coherence, c0=c0
        )

    shares, observed = [sufficient(epoch) for epoch in range(1, _EPOCHS + 1)], 1 / _IMAGES
    return {
        "images": _IMAGES,
        "classes": _CLASSES,
        "views": _VIEWS,
        "dim": _WIDTH,
        "side_coherence": side_coherence,
        "c0": c0,
        "class_size_in": class_size_in,
        "observed_share": observed,
        "crossing_epoch": next((e for e, p in enumerate(shares, 1) if p <= observed), None),
        "sufficient_shares": shares,
    }
