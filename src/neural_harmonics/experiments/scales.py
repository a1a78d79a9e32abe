"""The settings of a run at each scale."""

from typing import Any

from neural_harmonics.files import PathLike
from neural_harmonics.training.config import given_options, laid_over
from neural_harmonics.training.recipes import recipe_options

SMALL = {"backbone": "compact", "image_size": 32, "views": 2, "batch_size": 128, "steps": 150}
# The best of five trials each, by benchmarks/tuning.py. VICReg's best are its defaults.
_SMALL_BY_METHOD: dict[str, dict[str, Any]] = {"rqmin": {"loss": {"gamma": 0.9}}}
_SMALL_WIDTH = 512


def run_options(
    recipe: str | None, config: PathLike | None, method: str, depth: int, seed: int
) -> dict[str, Any]:
    """Without a `recipe`, the scale is small. A user's `config` is laid over either."""
    usual = recipe_options(recipe, method) if recipe else SMALL | _SMALL_BY_METHOD.get(method, {})
    options = laid_over(usual, given_options(config, {"method": method, "seed": seed}))
    if "projector" not in options and method == "wmse":
        return options  # Its width follows the batch.
    widths = options.get("projector") or [_SMALL_WIDTH]
    return options | {"projector": [widths[0]] * (depth - 1) + [widths[-1]]}
