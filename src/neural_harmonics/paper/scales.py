"""The settings of a run at each scale."""

from collections.abc import Mapping
from typing import NamedTuple

from neural_harmonics.files import PathLike
from neural_harmonics.methods.base import Method
from neural_harmonics.paper.sgd_probe import EPOCHS
from neural_harmonics.training.config.merging import gather_options, merge_options
from neural_harmonics.training.config.recipes import RECIPES

_PROJECTOR = 512, 512, 512
SMALL: dict[str, object] = {
    "backbone": "compact",
    "image_size": 32,
    "views": 2,
    "batch_size": 128,
    "steps": 150,
    "projector": _PROJECTOR,
}


class Scale(NamedTuple):
    """A scale lays `changes` over any `recipe`. Without `sgd_epochs`, it uses a quick probe."""

    recipe: str | None
    changes: Mapping[str, object]
    sgd_epochs: int | None

    def options(
        self, config: PathLike | None, method: type[Method], depth: int, seed: int
    ) -> dict[str, object]:
        """Return the options of one run. A user's `config` is laid over the scale's."""
        shared = {**(RECIPES[self.recipe] if self.recipe else {}), **self.changes}
        own = method.recipes.get("paper" if self.recipe else "small", {})
        asked = gather_options(config, {"method": method.name, "seed": seed})
        options = merge_options({**shared, **own}, asked)
        if not isinstance(widths := options.pop("projector"), tuple):
            return options  # The method chooses its own.
        widths = widths or _PROJECTOR
        return options | {"projector": [widths[0]] * (depth - 1) + [widths[-1]]}


SCALES = {
    "small": Scale(None, SMALL, None),
    "medium": Scale("cifar10", {"backbone": "compact", "epochs": 20}, 10),
    "paper": Scale("cifar10", {}, EPOCHS),
}
