"""The paper's settings, which are solo-learn's for VICReg. docs/paper.md lists what differs."""

from neural_harmonics.errors import unknown
from neural_harmonics.methods import method_or_base

_VIEWS = {
    "preset": "photos",
    "crop_area": 0.2,
    "bicubic": True,
    "horizontal_flip": 0.5,
    "jitter": 0.8,
    "brightness": 0.4,
    "contrast": 0.4,
    "saturation": 0.2,
    "hue": 0.1,
    "grey": 0.2,
    "solarise": 0.1,
}
_CIFAR = {
    "backbone": "resnet18",
    "projector": (2048, 2048, 2048),
    "image_size": 32,
    "early_scale": 1.0,
    "augment": _VIEWS,
    "views": 2,
    "batch_size": 256,
    "epochs": 1000,
    "optimizer": "lars",
    "weight_decay": 1e-4,
    "schedule": "cosine",
}
_IMAGENET = {
    **_CIFAR,
    "image_size": 224,
    "fit": "crop",
    "augment": {**_VIEWS, "blur": 0.5, "blur_sigma": 2.0},
    "batch_size": 512,
    "epochs": 400,
}
RECIPES: dict[str, dict[str, object]] = {
    "cifar10": _CIFAR,
    "cifar100": _CIFAR,
    "imagenet100": _IMAGENET,
}


def recipe_options(name: str, method: str) -> dict[str, object]:
    if name not in RECIPES:
        raise unknown("recipe", name, RECIPES)
    return {**RECIPES[name], **method_or_base(method).recipes.get("paper", {})}
