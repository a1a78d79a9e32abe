"""`harmonics plan`."""

from bisect import bisect_left
from functools import partial
from typing import Any

from neural_harmonics.completion.bounds import cluster_share
from neural_harmonics.errors import require
from neural_harmonics.options import validate_arguments

_MOST_EPOCHS = 10**15


@validate_arguments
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
    """Compare how many pairs augmentation gives with how many theory asks for.

    The theory assumes uniform sampling and leaves c0 open, so this shows trends and no more.

    Args:
        images: The number of training images.
        classes: How many kinds of image there are.
        dim: The width of the features, which serve as side information.
        views: Views of each image in an epoch.
        epochs: The length of training at which to state the bound.
        smallest_class: Images in the rarest class. By default the classes are equal.
        side_coherence: The coherence of the features.
        c0: The bound's unspecified constant.

    Returns:
        What `--json` prints: `observed_share`, `sufficient_share`, `crossing_epoch`, the inputs.
    """
    given: dict[str, Any] = {
        "images": images,
        "classes": classes,
        "dim": dim,
        "views": views,
        "epochs": epochs,
        "smallest_class": smallest_class,
        "side_coherence": side_coherence,
        "c0": c0,
    }
    for name, least in [("images", 2), ("classes", 1), ("dim", 1), ("views", 2), ("epochs", 1)]:
        require(least <= given[name] <= 10**12, name, given[name], f"from {least} to 10¹²")
    require(classes <= images, "classes", classes, "at most the number of images")
    smallest = images // classes if smallest_class is None else smallest_class
    require(
        1 <= smallest <= images // classes, "smallest_class", smallest, "at most an equal share"
    )

    bound = partial(
        cluster_share,
        smallest_cluster=smallest,
        side_rank=dim,
        side_coherence=side_coherence,
        c0=c0,
    )

    def share_after(epochs: int) -> float:
        return bound(images * views * epochs)

    crossing = 1 + bisect_left(
        range(1, _MOST_EPOCHS), True, key=lambda e: share_after(e) <= 1 / images
    )
    return {
        "format": 1,
        **given,
        "smallest_class": smallest,
        "observed_share": 1 / images,
        "sufficient_share": share_after(epochs),
        "crossing_epoch": crossing if crossing < _MOST_EPOCHS else None,
    }
