"""Choosing what the user left unset, from the data and the hardware.

The figures for a CPU are in `default_recipe`. Defaults that belong to one method or one backbone
are with that method, or in its `BackboneTraits`.
"""

import math
from dataclasses import asdict, replace
from typing import Literal

import torch

from neural_harmonics import default_recipe as recipe
from neural_harmonics.augment.presets import resolve_augmentation
from neural_harmonics.data.resizing import Fit, require_worth_enlarging
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.hardware import Speed, can_compile, has_bfloat16, nominal_flops
from neural_harmonics.logs import logger
from neural_harmonics.methods.base import Method
from neural_harmonics.models.backbones.base import BackboneTraits
from neural_harmonics.models.initial_weights import InitialWeights
from neural_harmonics.options import CUSTOM
from neural_harmonics.training.config.options import TrainOptions
from neural_harmonics.training.config.resolved import ResolvedConfig
from neural_harmonics.training.schedule import Budget

_SMALLEST_SIZE = 16
_LARGEST_SIZE = {"cpu": recipe.LARGEST_SIZE, "cuda": 224}
_VIEWS_PER_STEP = {"cpu": recipe.VIEWS_PER_STEP, "cuda": (1024, 512, 256)}
_SMALLEST_TO_SHRINK = 32
# Peak learning rate and weight decay, from random weights and from trained ones.
_FROM_RANDOM = {"adamw": (1e-3, 0.05), "lars": (0.3, 1e-4)}
_FROM_TRAINED = {"muon": (0.01, 0.01), "adamw": (1e-4, 0.05), "lars": (0.003, 1e-4)}
_LARS_BATCH = 256
_LAST_BLOCKS = 2
# Levelling must keep what the projector's first layer reads, so a narrow one leaves it room.
_WIDTH_FOR_LEVELLING = 128
_EPOCHS, _IMAGES_PER_STEP = 200, 128
_MOST_MINUTES = {"cpu": 10.0, "cuda": 60.0}
_MINUTES_WORTH_COMPILING = 30


def machine_speed(options: TrainOptions, device: torch.device) -> Speed:
    """The speed is measured only if the budget may be in minutes."""
    bfloat16 = options.precision != "float32" and has_bfloat16(device)
    if options.steps or options.epochs:
        return Speed(nominal_flops(device, bfloat16))
    return Speed.measure(device, bfloat16)


def affordable_work(options: TrainOptions, flops: float) -> float:
    """Return the operations that the student can afford. Only a budget in minutes limits them."""
    share = 1 - recipe.TEACHER_SHARE if options.teacher else 1
    return share * 60 * options.minutes * flops if options.minutes else math.inf


def default_backbone(options: TrainOptions, device: torch.device, work: float, images: int) -> str:
    """Return the largest network that the budget and the number of images are worth."""
    if device.type != "cpu":
        return "resnet18"
    name = _rung(options, device, work, images)
    return name if _mirrors(options) else "swift" if name == "twin" else "swift_deep"


def _rung(options: TrainOptions, device: torch.device, work: float, images: int) -> str:
    if options.steps or options.minutes:
        steps = options.steps or work / recipe.WORK_PER_STEP
    else:
        steps = (options.epochs or _EPOCHS) * images / _IMAGES_PER_STEP
        if not options.epochs:
            # The nominal speed is that of training, which is about half that of a plain product.
            flops = 2 * nominal_flops(device, has_bfloat16(device))
            steps = min(steps, 60 * _MOST_MINUTES[device.type] * flops / recipe.WORK_PER_STEP)
        steps = max(steps, recipe.LADDER["twin_deep"].steps)
    worth = (
        n for n, rung in recipe.LADDER.items() if steps >= rung.steps and images >= rung.images
    )
    return [*worth][-1]


def _mirrors(options: TrainOptions) -> bool:
    return options.augment != CUSTOM and resolve_augmentation(options.augment).horizontal_flip > 0


def largest_size(options: TrainOptions, device: torch.device, work: float, images: int) -> int:
    """Return the largest image size that is chosen by default."""
    worth_detail = max(recipe.WORK_WORTH_DETAIL * images, recipe.WORK_WORTH_A_FULL_BATCH)
    is_default = device.type == "cpu" and not (options.backbone or options.init)
    if is_default and options.minutes and work >= worth_detail:
        return recipe.DETAILED_SIZE
    return _LARGEST_SIZE[device.type]


def choose_image_size(options: TrainOptions, init: InitialWeights, side: int, largest: int) -> int:
    """`side` is the median of the images' shorter sides."""
    affordable = min(max(side, _SMALLEST_SIZE), largest)
    fixed, scale = init.config.traits.fixed_size, options.early_scale
    require(not fixed or scale in (None, 1), "early_scale", scale, f"1 for {init.config.name}")
    require_worth_enlarging(options.image_size or 0, side)
    return options.image_size or init.default_size(side) or fixed or affordable


def cached_size(image_size: int, side: int) -> int:
    """Return the side of cached images. It exceeds the views', so that crops hold real detail."""
    return max(image_size, min(side, image_size + min(32, image_size // 2)))


def resolve_config(
    options: TrainOptions,
    method: Method,
    init: InitialWeights,
    device: torch.device,
    *,
    image_size: int,
    images: int,
    forward_flops: int,
    fit: Fit = "stretch",
    processes: int = 1,
    blocks: int = 0,
    work: float = math.inf,
) -> ResolvedConfig:
    """Fill in every unset option. `blocks` is the number that a transformer backbone has."""
    backbone, last_blocks = init.config.traits, _choose_last_blocks(options, init, blocks)
    if isinstance(last_blocks, int) and backbone.may_be_wrapped:
        backbone = replace(backbone, projector_width=_WIDTH_FOR_LEVELLING)
    views = options.views or (recipe.TAUGHT_VIEWS if options.teacher else method.default_views)
    if backbone.ignores_mirroring and options.augment != CUSTOM and not _mirrors(options):
        logger.warning(
            f"{init.config.name} is built to ignore mirroring, but no view is mirrored. "
            "If left and right matter, use --backbone swift, without --init."
        )
    usual = _VIEWS_PER_STEP[device.type][(image_size > 40) + (image_size > 128)] // views
    batch_size = _choose_batch_size(options, usual, work, images, processes)
    shrinks = image_size >= _SMALLEST_TO_SHRINK and not options.init
    early_scale = options.early_scale or (backbone.early_scale if shrinks else 1.0)
    smallest_view = image_size * early_scale * method.smallest_scale
    bfloat16 = _uses_bfloat16(options, device, backbone, smallest_view)
    # The backward pass costs two forward passes.
    step_minutes = 3 * forward_flops * views * batch_size / nominal_flops(device, bfloat16) / 60
    budget, minutes = _choose_budget(
        options, device, images // batch_size, step_minutes / processes
    )

    optimizer = options.optimizer or ("adamw" if options.init else backbone.optimizer)
    muon = method.muon_rate_share * backbone.muon.rate, backbone.muon.weight_decay
    rates = _FROM_TRAINED if options.init else {**_FROM_RANDOM, "muon": muon}
    rate, decay = rates[optimizer]
    is_tuned = optimizer == "muon" and not options.init and method.takes_quick_heads
    projector = method.default_projector(backbone, batch_size)
    if options.augment == "photos" and not options.init:
        options = replace(options, augment={**backbone.photos})
    orients = is_tuned and not options.teacher and options.keeps_upright
    defaults: dict[str, object] = {
        budget.unit: budget.amount,
        "backbone": init.config.option,
        "image_size": image_size,
        "fit": fit,
        "views": views,
        "projector": projector if init.projector is None else init.projector,
        "early_scale": early_scale,
        "optimizer": optimizer,
        "learning_rate": rate * (batch_size / _LARS_BATCH if optimizer == "lars" else 1),
        "weight_decay": decay,
        "norm_rate": backbone.muon.norm_rate if is_tuned else 1.0,
        "projector_optimizer": backbone.muon.projector_optimizer if is_tuned else "adamw",
        "orientation": backbone.orientation if orients else 0.0,
        "batch_norm": "frozen" if options.init else "live",
        "last_blocks": last_blocks,
        "teacher_weight": _choose_teacher_weight(options),
    }
    given = {name: value for name, value in asdict(options).items() if value is not None}
    # These replace what was given: they spell it out, or are what the machine allows.
    settled: dict[str, object] = {
        "method": method.name,
        "loss": method.settings,
        "augment": options.strengths(),
        "batch_size": batch_size,
        "device": str(device) if processes == 1 else device.type,
        "precision": "bfloat16" if bfloat16 else "float32",
        "compile": _compiles(options, device, minutes),
    }
    return ResolvedConfig.from_dict(defaults | given | settled)


def _choose_last_blocks(
    options: TrainOptions, init: InitialWeights, blocks: int
) -> int | Literal["all"]:
    if isinstance(options.last_blocks, int) and not (options.init and blocks):
        raise HarmonicsError("--last-blocks is for a transformer that --init names. Leave it out.")
    # A user's own module comes with whatever they chose to freeze.
    is_gentle = options.init and blocks and not init.config.needs_module
    return options.last_blocks or (_LAST_BLOCKS if is_gentle else "all")


def _choose_teacher_weight(options: TrainOptions) -> float | None:
    if options.teacher is None and (options.teacher_size or options.teacher_weight):
        raise HarmonicsError("--teacher-size and --teacher-weight are for a run with a --teacher.")
    require(options.teacher != "", "teacher", options.teacher, "a published model or a run")
    return recipe.TEACHER_WEIGHT if options.teacher else None


def _compiles(options: TrainOptions, device: torch.device, minutes: float) -> bool:
    if options.compile and not can_compile(device):
        logger.warning(
            "torch.compile needs a compiler and Python's headers, so training runs without it."
        )
    # On a CPU nearly all the time goes to library kernels, and compiling gains nothing.
    pays = minutes >= _MINUTES_WORTH_COMPILING and device.type == "cuda"
    return (pays if options.compile is None else options.compile) and can_compile(device)


def _uses_bfloat16(
    options: TrainOptions, device: torch.device, backbone: BackboneTraits, smallest_view: float
) -> bool:
    if options.precision == "float32":
        return False
    # On a CPU, a strided bfloat16 convolution of a 1 × 1 map leaves part of its filters' gradient
    # uninitialised (torch 2.14). Networks that halve an image five times meet one at these sizes.
    is_tiny = smallest_view < _SMALLEST_SIZE + 1
    if not has_bfloat16(device):
        obstacle = "This hardware has no bfloat16"
    elif device.type == "cpu" and is_tiny and backbone.may_shrink_to_a_point:
        obstacle = "On a CPU, bfloat16 gives wrong gradients for views this small"
    else:
        return True
    if options.precision == "bfloat16":
        logger.warning(f"{obstacle}, so training is in float32.")
    return False


def _choose_batch_size(
    options: TrainOptions, usual: int, work: float, images: int, processes: int
) -> int:
    usual //= 2 if work < recipe.WORK_WORTH_A_FULL_BATCH else 1
    if options.batch_size and options.batch_size > images:
        logger.warning(
            f"The batch shrinks from {options.batch_size} to the {images} images that there are."
        )
    wanted = min(options.batch_size or max(usual, processes, 2), images)
    if wanted % processes and (wanted == options.batch_size or wanted < processes):
        raise HarmonicsError(
            f"A batch of {wanted} images cannot be shared equally among {processes} processes. "
            "--batch-size counts the images of all of them together."
        )
    return wanted - wanted % processes


def _choose_budget(
    options: TrainOptions, device: torch.device, steps_per_epoch: int, step_minutes: float
) -> tuple[Budget, float]:
    """Return the budget, and roughly how many minutes it will take."""
    if options.minutes:
        return Budget("minutes", options.minutes), options.minutes
    if options.steps:
        return Budget("steps", options.steps), options.steps * step_minutes
    epochs = options.epochs or _EPOCHS
    minutes = epochs * steps_per_epoch * step_minutes
    most = math.inf if options.epochs else _MOST_MINUTES[device.type]
    return (
        (Budget("epochs", epochs), minutes) if minutes <= most else (Budget("minutes", most), most)
    )
