"""The settings of a run at each scale."""

from typing import Any

from neural_harmonics.files import PathLike
from neural_harmonics.methods import find_method
from neural_harmonics.training.config.merging import gather_options, merge_options
from neural_harmonics.training.config.recipes import recipe_options

SMALL: dict[str, Any] = {
    "backbone": "compact",
    "image_size": 32,
    "views": 2,
    "batch_size": 128,
    "steps": 150,
    "projector": (512, 512, 512),
}


def run_options(
    recipe: str | None, config: PathLike | None, method: str, depth: int, seed: int
) -> dict[str, Any]:
    """Without a `recipe`, the scale is small. A user's `config` is laid over either."""
    small = {**SMALL, **find_method(method).recipes.get("small", {})}
    asked = gather_options(config, {"method": method, "seed": seed})
    options = merge_options(recipe_options(recipe, method) if recipe else small, asked)
    if (widths := options.pop("projector")) is None:
        return options  # The method chooses its own.
    widths = widths or SMALL["projector"]
    return options | {"projector": [widths[0]] * (depth - 1) + [widths[-1]]}
