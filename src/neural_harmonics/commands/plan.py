"""`harmonics plan`."""

from bisect import bisect_left
from functools import partial
from typing import Any

from neural_harmonics.completion.bounds import cluster_share
from neural_harmonics.errors import require
from neural_harmonics.options import checked, converted

_MOST_EPOCHS = 10**15


def plan(
    images: int,
    classes: int,
    *,
    dim: int = 512,
    views: int = 2,
    epochs: int = 200,
    smallest_class: int | None = None,
    side_coherence: float = 20.0,
    c0: float = 5.0,
) -> dict[str, Any]:
    """Set the share of the kernel that augmentation shows against the share that theory asks for.

    The theory assumes uniform sampling and leaves c₀ open, so this shows trends and no more.

    Args:
        images: N, the number of training images.
        classes: How many kinds of image there are.
        dim: r̄, the width of the features, which serve as side information.
        views: Views of each image in an epoch.
        epochs: The length of training at which to state the bound.
        smallest_class: Images in the rarest class. By default the classes are equal.
        side_coherence: μ̄, the coherence of the features.
        c0: The bound's unspecified constant.

    Returns:
        What `--json` prints: `observed_share`, `sufficient_share`, `crossing_epoch`, the inputs.
    """
    settings = {"dim": dim, "views": views, "epochs": epochs, "smallest_class": smallest_class}
    given = {
        "images": converted("images", images, int),
        "classes": converted("classes", classes, int),
        **checked(plan, {**settings, "side_coherence": side_coherence, "c0": c0}, "option"),
    }
    for name, least in [("images", 2), ("classes", 1), ("dim", 1), ("views", 2), ("epochs", 1)]:
        require(least <= given[name] <= 10**12, name, given[name], f"from {least} to 10¹²")
    images, classes = given["images"], given["classes"]
    require(classes <= images, "classes", classes, "at most the number of images")
    smallest = images // classes if given["smallest_class"] is None else given["smallest_class"]
    require(
        1 <= smallest <= images // classes, "smallest_class", smallest, "at most an equal share"
    )

    bound = partial(
        cluster_share,
        smallest_cluster=smallest,
        side_rank=given["dim"],
        side_coherence=given["side_coherence"],
        c0=given["c0"],
    )

    def share_after(epochs: int) -> float:
        return bound(images * given["views"] * epochs)

    crossing = 1 + bisect_left(
        range(1, _MOST_EPOCHS), True, key=lambda e: share_after(e) <= 1 / images
    )
    return {
        "format": 1,
        **given,
        "smallest_class": smallest,
        "observed_share": 1 / images,
        "sufficient_share": share_after(given["epochs"]),
        "crossing_epoch": crossing if crossing < _MOST_EPOCHS else None,
    }
