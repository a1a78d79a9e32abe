"""Choosing what the user left unset, from the data and the hardware."""

import math
from dataclasses import replace

import torch

from neural_harmonics.augment.views import Transform
from neural_harmonics.console import say
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.hardware import can_compile, has_bfloat16, nominal_flops
from neural_harmonics.models.backbones import (
    OWN_BACKBONES,
    SWIFT,
    SWIFT_DEEP,
    fixed_size,
    is_well_known,
)
from neural_harmonics.models.starts import Start
from neural_harmonics.team import ALONE, Team
from neural_harmonics.training.budget import Budget
from neural_harmonics.training.config import TrainOptions
from neural_harmonics.training.method import Method
from neural_harmonics.training.plan import Plan
from neural_harmonics.training.schedule import Schedule

_SMALLEST_SIZE = 16
_LARGEST_SIZE = {"cpu": 64, "cuda": 224}
# Views in a step, for images up to 40 px, up to 128 px, and larger.
_VIEWS_PER_STEP = {"cpu": (512, 256, 128), "cuda": (1024, 512, 256)}
# Peak learning rate and weight decay, from random weights and from trained ones.
_SETTINGS = {"muon": (0.06, 0.1), "adamw": (1e-3, 0.05), "lars": (0.3, 1e-4)}
_SWIFT_SETTINGS = _SETTINGS | {"muon": (0.08, 0.05)}
_GENTLE_SETTINGS = {"muon": (0.01, 0.01), "adamw": (1e-4, 0.05), "lars": (0.003, 1e-4)}
_LARS_BATCH = 256
_WIDEST_WHITENED = 64
_EPOCHS = 200
_MINUTES_WORTH_DEPTH, _STEPS_WORTH_DEPTH = 5, 1500
_MOST_MINUTES = {"cpu": 10.0, "cuda": 60.0}
# Compiling happens again for full-size views, and must be brief beside the fifth that has them.
_MINUTES_WORTH_COMPILING = 30


def usual_backbone(options: TrainOptions, device: torch.device) -> str:
    if device.type != "cpu":
        return "resnet18"
    minutes, steps = options.minutes or math.inf, options.steps or math.inf
    return SWIFT if minutes < _MINUTES_WORTH_DEPTH or steps < _STEPS_WORTH_DEPTH else SWIFT_DEEP


def choose_image_size(options: TrainOptions, start: Start, side: int, device: torch.device) -> int:
    affordable = min(max(side, _SMALLEST_SIZE), _LARGEST_SIZE[device.type])
    return options.image_size or start.usual_size(side) or fixed_size(start.name) or affordable


def stored_size(image_size: int, side: int) -> int:
    """The side of cached images: a margin over the views, so that crops hold real detail."""
    return max(image_size, min(side, image_size + min(32, image_size // 2)))


def choose_plan(
    options: TrainOptions,
    method: Method,
    start: Start,
    device: torch.device,
    *,
    image_size: int,
    images: int,
    forward_flops: int,
    transform: Transform | None = None,
    team: Team = ALONE,
) -> Plan:
    backbone = start.name
    is_swift = backbone in (SWIFT, SWIFT_DEEP)
    if is_swift and method.name == "rqmin" and "sphere" not in options.loss:
        method = replace(method, settings={**method.settings, "sphere": True})
    views = options.views or (4 if method.name == "rqmin" else 2)
    batch_size = _choose_batch_size(options, device, image_size, views, images, team.size)
    bfloat16 = _uses_bfloat16(options, device, backbone, image_size)

    # The backward pass costs two forward passes.
    step_minutes = 3 * forward_flops * views * batch_size / nominal_flops(device, bfloat16) / 60
    steps_per_epoch = images // batch_size
    budget, minutes = _choose_budget(options, device, steps_per_epoch, step_minutes / team.size)
    worth_compiling = minutes >= _MINUTES_WORTH_COMPILING
    if options.compile and not can_compile(device):
        say("torch.compile needs a compiler and Python's headers, so training runs without it.")
    # On CPUs every BatchNorm waits for the other processes, which leaves little to fuse.
    worth_compiling &= device.type == "cuda" or team.size == 1

    # Muon's rate suits weights that BatchNorm follows, and other networks may need one view size.
    well_known = is_well_known(backbone)
    optimizer = options.optimizer or ("muon" if well_known and not options.init else "adamw")
    settings = _GENTLE_SETTINGS if options.init else _SWIFT_SETTINGS if is_swift else _SETTINGS
    rate, decay = settings[optimizer]
    rate *= batch_size / _LARS_BATCH if optimizer == "lars" else 1
    usual = _usual_projector(method, batch_size, is_swift)
    projector = usual if start.projector is None else start.projector
    starts_small = well_known and image_size >= 32 and not options.init
    return Plan(
        method=method,
        backbone=backbone,
        budget=budget,
        batch_size=batch_size,
        image_size=image_size,
        augmentation=options.augmentation() if transform is None else transform,
        reading=options.reading(),
        seed=options.seed,
        device=device,
        views=views,
        projector=projector if options.projector is None else options.projector,
        fit=options.fit,
        early_scale=options.early_scale or (0.75 if starts_small else 1.0),
        optimizer=optimizer,
        schedule=Schedule.choose(options.schedule, budget, steps_per_epoch),
        loss_scale=options.loss_scale,
        learning_rate=rate if options.learning_rate is None else options.learning_rate,
        weight_decay=decay if options.weight_decay is None else options.weight_decay,
        batch_norm=options.batch_norm or ("frozen" if options.init else "live"),
        precision="bfloat16" if bfloat16 else "float32",
        compile=(worth_compiling if options.compile is None else options.compile)
        and can_compile(device),
        init=options.init,
        stream=options.stream,
        checkpoint_minutes=options.checkpoint_minutes,
        tensorboard=options.tensorboard,
        team=team,
    )


def _uses_bfloat16(options: TrainOptions, device: torch.device, backbone: str, size: int) -> bool:
    if options.precision == "float32":
        return False
    # On a CPU, a strided bfloat16 convolution of a 1 × 1 map leaves part of its filters' gradient
    # uninitialised (torch 2.14). Networks that halve an image five times meet one at these sizes.
    is_tiny = size * (options.early_scale or 1) < _SMALLEST_SIZE + 1
    if not has_bfloat16(device):
        obstacle = "This hardware has no bfloat16"
    elif device.type == "cpu" and is_tiny and backbone not in OWN_BACKBONES:
        obstacle = "On a CPU, bfloat16 gives wrong gradients for views this small"
    else:
        return True
    if options.precision == "bfloat16":
        say(f"{obstacle}, so training is in float32.")
    return False


def _usual_projector(method: Method, batch_size: int, is_swift: bool) -> tuple[int, ...]:
    # Levelling must keep what the first layer reads, and is free to choose the other features.
    first = 256 if is_swift else 512
    if method.name == "wmse":
        return first, 512, min(_WIDEST_WHITENED, batch_size // 2)
    # Outputs far wider than the batch cannot be orthogonal, and RQMin would then prefer collapse.
    return first, 512, min(512, 4 * batch_size)


def _choose_batch_size(
    options: TrainOptions,
    device: torch.device,
    image_size: int,
    views: int,
    images: int,
    processes: int,
) -> int:
    if options.batch_size and options.batch_size > images:
        say(f"The batch shrinks from {options.batch_size} to the {images} images that there are.")
    usual = _VIEWS_PER_STEP[device.type][(image_size > 40) + (image_size > 128)] // views
    wanted = min(options.batch_size or max(usual, processes), images)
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
