"""The options of `train`: one definition for flags, keywords and config files."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from neural_harmonics.augment.presets import PRESETS, Augmentation
from neural_harmonics.data.formats.common import Reading, StackAs
from neural_harmonics.errors import HarmonicsError, require, unknown
from neural_harmonics.files import PathLike, require_format
from neural_harmonics.options import CUSTOM, checked, keywords, read_yaml
from neural_harmonics.training.recipes import recipe_options

_FORMAT = 1
_BUDGETS = ("epochs", "steps", "minutes")
# What may change when a run is resumed.
CIRCUMSTANCES = frozenset({"device", "compile", "checkpoint_minutes", "tensorboard"})
_RANGES = {
    "checkpoint_minutes": (0, math.inf),
    "epochs": (1, math.inf),
    "steps": (1, math.inf),
    "batch_size": (2, math.inf),
    "image_size": (8, 1024),
    "seed": (0, 2**63 - 1),
    "views": (2, 64),
    "early_scale": (0.25, 1),
    "learning_rate": (0, math.inf),
    "weight_decay": (0, math.inf),
}


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """Options for training. Those left unset are chosen for the data and the hardware.

    Args:
        method: The loss: rqmin (the default), vicreg, simclr, barlow_twins, dcl, dclw, simsiam,
            wmse or spectral_contrastive.
        recipe: The paper's settings for cifar10, cifar100 or imagenet100. Other options win.
        backbone: swift or swift_deep (the defaults on a CPU), compact, or any timm model.
        init: Weights to start from: a timm or Hugging Face name, a file, or an earlier run.
        epochs: Train for this many passes over the images.
        steps: Train for this many steps.
        minutes: Train for this long, preparation included.
        batch_size: Images in a step.
        image_size: Side of the square that the network sees, in pixels.
        augment: A preset: photos (the default), overhead, microscope, radiographs, digits or text.
            Or a mapping of strengths, such as "{preset: overhead, blur: 0.5}".
        seed: Fixes the initial weights, the order of the images and their views.
        device: auto, cpu, cuda or cuda:N.
        loss: Settings of the loss, such as "{gamma: 0.1}".
        loss_scale: Multiplies the gradients, which only lars is sensitive to.
        views: Views of each image in a step.
        projector: Widths of the projector's layers, such as "[2048, 2048, 2048]".
        fit: How other shapes become square: stretch (the default), crop or pad.
        early_scale: Size of the views in the first 80% of the run, as a share of the image size.
        optimizer: muon, adamw or lars.
        schedule: After its warm-up the rate falls to zero: linear (the default) or cosine.
        learning_rate: The optimizer's peak rate.
        weight_decay: The optimizer's weight decay.
        batch_norm: frozen (the default with init) keeps the backbone's statistics, or live.
        precision: bfloat16, which is used only where the hardware has it, or float32.
        compile: Whether to use torch.compile: true or false. By default, only in long runs.
        checkpoint_minutes: The time between checkpoints. By default, 2.
        tensorboard: Also log to the run's tensorboard folder.
        stream: Decode images at each step and cache none, for data too large to cache.
        stack: What a file's pages or frames are, where it does not say: bands or images.
        alpha: white (the default) lays transparent images on white, and band keeps alpha as data.
        no_data: A value that marks missing pixels, besides NaN and -9999.
        max_megapixels: The largest image to read. By default, 150.
    """

    method: str = "rqmin"
    recipe: str | None = None
    backbone: str | None = None
    init: str | None = None
    epochs: int | None = None
    steps: int | None = None
    minutes: float | None = None
    batch_size: int | None = None
    image_size: int | None = None
    augment: str | dict[str, Any] = "photos"
    seed: int = 0
    device: str = "auto"
    loss: dict[str, Any] = field(default_factory=dict)
    loss_scale: float = 1.0
    views: int | None = None
    projector: tuple[int, ...] | None = None
    fit: Literal["stretch", "crop", "pad"] = "stretch"
    early_scale: float | None = None
    optimizer: Literal["muon", "adamw", "lars"] | None = None
    schedule: Literal["linear", "cosine"] = "linear"
    learning_rate: float | None = None
    weight_decay: float | None = None
    batch_norm: Literal["live", "frozen"] | None = None
    precision: Literal["bfloat16", "float32"] | None = None
    compile: bool | None = None
    checkpoint_minutes: float = 2.0
    tensorboard: bool = False
    stream: bool = False
    stack: StackAs | None = Reading.stack
    alpha: Literal["white", "band"] = Reading.alpha
    no_data: float | None = Reading.no_data
    max_megapixels: float = Reading.max_megapixels

    def __post_init__(self) -> None:
        if len(budgets := [name for name in _BUDGETS if getattr(self, name) is not None]) > 1:
            raise HarmonicsError(f"Give one budget, not {' and '.join(budgets)}.")
        for name, (low, high) in _RANGES.items():
            if (value := getattr(self, name)) is not None:
                expected = f"{low} or more" if high == math.inf else f"from {low} to {high}"
                require(low <= value <= high and value != math.inf, name, value, expected)
        for name in ("minutes", "loss_scale"):
            if (value := getattr(self, name)) is not None:
                require(0 < value < math.inf, name, value, "above 0")
        if widths := self.projector:
            require(min(widths) >= 1, "projector", list(widths), "widths of 1 or more")
        self.reading()
        if self.augment != CUSTOM:
            self.augmentation()

    def reading(self) -> Reading:
        return Reading(**{name: getattr(self, name) for name in keywords(Reading)})

    def augmentation(self) -> Augmentation:
        strengths = {"preset": self.augment} if isinstance(self.augment, str) else {**self.augment}
        preset = str(strengths.pop("preset", "photos"))
        if preset == CUSTOM:
            raise HarmonicsError("A custom augmentation is given from Python: augment=function.")
        if preset not in PRESETS:
            raise unknown("augment preset", preset, PRESETS)
        return replace(PRESETS[preset], **checked(Augmentation, strengths, "augment setting"))


def gather_options(config: PathLike | None, given: Mapping[str, Any]) -> TrainOptions:
    return TrainOptions(**given_options(config, given))


def given_options(config: PathLike | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """Lay the options `given` directly over those in a config file, and both over any recipe."""
    options = laid_over(_read(Path(config).expanduser()) if config else {}, given)
    if (recipe := options.pop("recipe", None)) is None:
        return options
    return laid_over(recipe_options(recipe, method_name(options.get("method", "rqmin"))), options)


def method_name(typed: str) -> str:
    return typed.lower().replace("-", "_").replace("w_mse", "wmse")


def laid_over(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    stored = checked(TrainOptions, stored, "config key")
    given = checked(TrainOptions, {k: v for k, v in given.items() if v is not None}, "option")
    # A stored setting gives way when the choice that it belonged to is replaced.
    stale = [*_BUDGETS] if given.keys() & _BUDGETS else []
    for choice, dependents in [
        ("method", ["loss", "loss_scale"]),
        ("optimizer", ["learning_rate", "weight_decay"]),
    ]:
        if (
            choice in given
            and choice in stored
            and method_name(given[choice]) != method_name(stored[choice])
        ):
            stale += dependents
    stored = {name: value for name, value in stored.items() if name not in stale}
    if "loss" in given:
        given["loss"] = {**stored.get("loss", {}), **given["loss"]}
    if isinstance(given.get("augment"), dict) and "preset" not in given["augment"]:
        base = stored.get("augment", {})
        given["augment"] = {
            **({"preset": base} if isinstance(base, str) else base),
            **given["augment"],
        }
    return {**stored, **given}


def write_config(options: TrainOptions, path: Path) -> None:
    values = {name: value for name, value in asdict(options).items() if value is not None}
    YAML(pure=True).dump({"format": _FORMAT, **values}, path)


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            values = read_yaml(file) or {}
    except OSError as error:
        raise HarmonicsError(f"Cannot read the config {path}: {error.strerror}.") from error
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}," if mark else path
        problem = getattr(error, "problem", None) or "save it as UTF-8"
        raise HarmonicsError(f"{place} is not valid YAML: {problem}.") from error
    if not isinstance(values, dict):
        raise HarmonicsError(f"{path} must hold lines of the form 'option: value'.")
    require_format(path, values.pop("format", _FORMAT), _FORMAT)
    return values
