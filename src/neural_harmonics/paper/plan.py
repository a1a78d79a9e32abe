"""`harmonics plan`."""

from bisect import bisect_left
from functools import partial
from typing import TypedDict

from neural_harmonics.completion.bounds import cluster_share
from neural_harmonics.errors import require
from neural_harmonics.options import validate_arguments

_MOST_EPOCHS = 10**15
_IN_WORDS = """\
Augmentation joins only the views of one image, so it shows {observed_share:.3g} of all pairs of \
views (1 in {images:,}), however long training lasts.
After {epochs:,} epochs, the bound for completing the other pairs asks for {sufficient_share:.3g}, \
which is {ratio:,.3g} times that.
{crossing}

This assumes:
- {classes:,} classes, the rarest of {smallest_class:,} images, and a true kernel that is one \
block for each class;
- {views} views an epoch, and {dim:,} features of coherence {side_coherence:g} whose span holds \
that kernel;
- c0 = {c0:g}, a constant that the theorem leaves open, and to which the bound is proportional;
- pairs sampled uniformly, which augmentation's are not.
So it shows how the need moves with images, classes and width. It is not a budget or a guarantee."""


class Plan(TypedDict):
    format: int
    images: int
    classes: int
    dim: int
    views: int
    epochs: int
    smallest_class: int
    side_coherence: float
    c0: float
    observed_share: float
    sufficient_share: float
    crossing_epoch: int | None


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
) -> Plan:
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
    for name, value, least in [
        ("images", images, 2),
        ("classes", classes, 1),
        ("dim", dim, 1),
        ("views", views, 2),
        ("epochs", epochs, 1),
    ]:
        require(least <= value <= 10**12, name, value, f"from {least} to 10¹²")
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
        "images": images,
        "classes": classes,
        "dim": dim,
        "views": views,
        "epochs": epochs,
        "smallest_class": smallest,
        "side_coherence": side_coherence,
        "c0": c0,
        "observed_share": 1 / images,
        "sufficient_share": share_after(epochs),
        "crossing_epoch": crossing if crossing < _MOST_EPOCHS else None,
    }


def print_plan(result: Plan) -> None:
    epoch = result["crossing_epoch"]
    crossing = f"The two meet at epoch {epoch:,}." if epoch else "No feasible run meets the bound."
    ratio = result["sufficient_share"] / result["observed_share"]
    print(_IN_WORDS.format(**result, ratio=ratio, crossing=crossing))
