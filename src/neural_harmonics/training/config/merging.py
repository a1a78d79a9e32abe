"""Laying options over each other: flags and keywords over a config file, and both over a recipe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from neural_harmonics.files import PathLike
from neural_harmonics.methods import method_name, method_or_base
from neural_harmonics.options import convert, validate
from neural_harmonics.runs.files import read_config
from neural_harmonics.training.config.options import BUDGETS, TrainOptions
from neural_harmonics.training.config.recipes import recipe_options

# A setting gives way when the choice that it belongs to is replaced.
_DEPENDENTS = {
    "method": ("loss", "loss_scale", "norm_rate", "projector_optimizer", "orientation"),
    "optimizer": ("learning_rate", "weight_decay", "norm_rate", "projector_optimizer"),
    "teacher": ("teacher_size",),
}


def gather_options(config: PathLike | None, given: Mapping[str, Any]) -> dict[str, object]:
    """Check and combine the options that a user gave directly, in a file or by a recipe."""
    from_file = merge_options(read_config(Path(config).expanduser()) if config else {}, {})
    options = merge_options(from_file, given)
    if "loss" in from_file and given.get("loss"):
        _follow_implied_settings(options, from_file, given["loss"])
    if (recipe := options.pop("recipe", None)) is None:
        return options
    method = str(options.get("method", TrainOptions.method))
    return merge_options(recipe_options(str(recipe), method), options)


def merge_options(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, object]:
    """An override that is None counts as not given. `loss` and `augment` merge key by key."""
    base = validate(TrainOptions, base, "config key")
    top = validate(TrainOptions, {k: v for k, v in overrides.items() if v is not None}, "option")
    stale = [*BUDGETS] if top.keys() & BUDGETS else []
    for choice, dependents in _DEPENDENTS.items():
        if choice in top.keys() & base and method_name(top[choice]) != method_name(base[choice]):
            stale += dependents
    base = {name: value for name, value in base.items() if name not in stale}
    if "loss" in top:
        top["loss"] = {**base.get("loss", {}), **top["loss"]}
    if isinstance(top.get("augment"), dict) and "preset" not in top["augment"]:
        below = base.get("augment", {})
        top["augment"] = ({"preset": below} if isinstance(below, str) else below) | top["augment"]
    return base | top


def _follow_implied_settings(
    options: Mapping[str, Any], from_file: Mapping[str, Any], given: object
) -> None:
    """A run's config holds the gamma of its own penalty, which does not suit another penalty."""
    method = method_or_base(options.get("method", TrainOptions.method))
    before, now = (method.implied_settings(each["loss"]) for each in (from_file, options))
    for name in before.keys() - convert("loss", given, dict[str, object]).keys():
        if options["loss"].get(name) == before[name] != now[name]:
            options["loss"][name] = now[name]
