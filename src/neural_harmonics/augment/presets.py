"""How strong each augmentation is, and the named presets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from neural_harmonics.errors import HarmonicsError, require, unknown
from neural_harmonics.options import CUSTOM, validate


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """Augmentation strengths, in the order applied. The defaults change nothing.

    Args:
        crop_area: Smallest share of the image that a crop keeps.
        bicubic: Resize crops with a cubic filter, and not a linear one.
        horizontal_flip: Probability of mirroring left to right.
        vertical_flip: Probability of mirroring top to bottom.
        quarter_turns: Probability of a turn by 0, 90, 180 or 270 degrees.
        blur: Probability of a Gaussian blur.
        blur_sigma: Largest standard deviation of the blur, in pixels of the view.
        rotation: Largest rotation, in degrees.
        shear: Largest horizontal shear, in degrees.
        zoom: Largest relative change of scale.
        shift: Largest shift, as a share of the side.
        jitter: Probability of the four colour changes below.
        brightness: Largest relative change of brightness.
        contrast: Largest relative change of contrast.
        saturation: Largest relative change of saturation.
        hue: Largest turn of the colour wheel, up to 0.5.
        grey: Probability of dropping colour.
        solarise: Probability of inverting the values above one half.
        noise: Largest standard deviation of added noise, as a share of the value range.
    """

    crop_area: float = 1.0
    bicubic: bool = False
    horizontal_flip: float = 0.0
    vertical_flip: float = 0.0
    quarter_turns: float = 0.0
    blur: float = 0.0
    blur_sigma: float = 2.0
    rotation: float = 0.0
    shear: float = 0.0
    zoom: float = 0.0
    shift: float = 0.0
    jitter: float = 0.0
    brightness: float = 0.4
    contrast: float = 0.4
    saturation: float = 0.2
    hue: float = 0.1
    grey: float = 0.0
    solarise: float = 0.0
    noise: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            low, high = _RANGES.get(name, (0, 1))
            require(low <= value <= high, f"augment.{name}", value, f"from {low} to {high}")

    @property
    def warps(self) -> bool:
        return any((self.rotation, self.shear, self.zoom, self.shift))

    @property
    def keeps_upright(self) -> bool:
        return not (self.vertical_flip or self.quarter_turns or self.rotation >= 45)


SMALLEST_SIGMA = 0.1
_RANGES: dict[str, tuple[float, float]] = {
    "crop_area": (0.01, 1),
    "blur_sigma": (SMALLEST_SIGMA, 20),
    "rotation": (0, 180),
    "shear": (0, 60),
    "zoom": (0, 0.9),
    "hue": (0, 0.5),
}

_ANY_WAY_UP = Augmentation(
    crop_area=0.25,
    horizontal_flip=0.5,
    quarter_turns=1.0,
    jitter=0.8,
    brightness=0.2,
    contrast=0.2,
    saturation=0.1,
    hue=0.02,
)
_WRITING = Augmentation(rotation=15, shear=15, zoom=0.15, shift=0.12, jitter=0.8, noise=0.15)
PRESETS = {
    "photos": Augmentation(crop_area=0.3, horizontal_flip=0.5, jitter=0.8, grey=0.1),
    "overhead": _ANY_WAY_UP,
    "microscope": _ANY_WAY_UP,
    "radiographs": Augmentation(
        crop_area=0.5, blur=0.2, blur_sigma=1, rotation=10, jitter=0.8, saturation=0, hue=0
    ),
    "digits": _WRITING,
    "text": _WRITING,
}

# What `adapt` tries. A published model already ignores much, and stronger views only lose classes.
MILD = {
    "framing": replace(_ANY_WAY_UP, crop_area=0.75, quarter_turns=0.0),
    "orientation": Augmentation(horizontal_flip=0.5, quarter_turns=1.0),
    "colour": Augmentation(jitter=1.0, grey=0.1),
}

# What each preset teaches the encoder to ignore.
IGNORED = {
    "photos": "framing, mirroring, lighting and colour",
    **dict.fromkeys(
        ["overhead", "microscope"], "framing, orientation and mild changes of lighting"
    ),
    "radiographs": "framing, slight tilt, exposure and sharpness, but not left and right",
    **dict.fromkeys(["digits", "text"], "slant, size, position, ink and noise, but not mirroring"),
}


def resolve_augmentation(augment: str | Mapping[str, Any]) -> Augmentation:
    """Read a preset's name, or a mapping of strengths that may name a `preset` to start from."""
    strengths = {"preset": augment} if isinstance(augment, str) else {**augment}
    preset = str(strengths.pop("preset", "photos"))
    if preset == CUSTOM:
        raise HarmonicsError("A custom augmentation is given from Python: augment=function.")
    if preset not in PRESETS:
        raise unknown("augment preset", preset, PRESETS)
    return replace(PRESETS[preset], **validate(Augmentation, strengths, "augment setting"))
