"""What `plan` worked out, in words."""

from typing import Any

_WORDS = """\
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


def print_plan(result: dict[str, Any]) -> None:
    epoch = result["crossing_epoch"]
    crossing = f"The two meet at epoch {epoch:,}." if epoch else "No feasible run meets the bound."
    ratio = result["sufficient_share"] / result["observed_share"]
    print(_WORDS.format(**result, ratio=ratio, crossing=crossing))
