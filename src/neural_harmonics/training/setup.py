"""Everything before the first step. All that can be refused is refused here."""

import copy
from pathlib import Path

import torch
from torch import nn

from neural_harmonics.console import say
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.dataset import Data, open_dataset
from neural_harmonics.data.decoding import Layout
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.models.backbones import (
    build_backbone,
    design_backbone,
    fixed_size,
    measure_backbone,
    require_backbone,
)
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.training.config import TrainOptions
from neural_harmonics.training.defaults import (
    choose_backbone,
    choose_image_size,
    choose_plan,
    stored_size,
)
from neural_harmonics.training.feed import Feed
from neural_harmonics.training.method import Method
from neural_harmonics.training.plan import Plan
from neural_harmonics.training.step import seed_torch


def set_up(
    data: Data,
    run: Path,
    options: TrainOptions,
    method: Method,
    device: torch.device,
    module: nn.Module | None = None,
) -> tuple[Encoder, Feed, Plan]:
    """Decode the images, settle every setting and build the network."""
    name = choose_backbone(options, device)
    if module is None:
        require_backbone(name)
    if fixed_size(name) and options.early_scale:
        require(options.early_scale == 1, "early_scale", options.early_scale, f"1 for {name}")
    source = open_dataset(data).for_training()
    cache = ImageCache(source)
    side, channels = cache.survey.side, cache.survey.channels
    size = choose_image_size(options, name, side, device)

    seed_torch(options.seed, device)
    blueprint = design_backbone(name if module is None else module, size, channels)
    backbone = build_backbone(blueprint) if module is None else copy.deepcopy(module).cpu()
    width, flops = measure_backbone(backbone, size, channels)

    pixels = cache.decoded(Layout(stored_size(size, side), channels, options.fit)).pixels
    if len(pixels) < 2:
        raise HarmonicsError(f"{source.name} has one usable image, and training needs at least 2.")
    plan = choose_plan(
        options, method, device, image_size=size, images=len(pixels), forward_flops=flops
    )
    outputs = plan.projector[-1] if plan.projector else width
    method.try_out(plan.views, plan.batch_size, outputs, device)
    preprocessing = Preprocessing.measure(pixels, size, plan.fit)
    encoder = Encoder(backbone, blueprint, [width, *plan.projector], preprocessing, run).to(device)

    preset = options.augment if isinstance(options.augment, str) else "as configured"
    threads = f" ({torch.get_num_threads()} threads)" if device.type == "cpu" else ""
    say(
        f"Data      {len(pixels):,} images, {size} px, {channels} channel{'s' * (channels > 1)}\n"
        f"Backbone  {blueprint['name']}, {width} features; projector {list(plan.projector)}\n"
        f"Method    {method.name}, {plan.views} views of {plan.batch_size} images a step; "
        f"augment {preset}\n"
        f"Budget    {plan.budget}; {plan.optimizer} at rate {plan.learning_rate:g}\n"
        f"Device    {device}{threads}, {plan.precision}{', compiled' * plan.compile}"
    )
    rows = plan.views * plan.batch_size
    if method.name == "rqmin" and rows < outputs:
        say(
            f"{rows} views cannot make {outputs} outputs orthogonal: the quadratic penalty "
            f"cannot fall below {outputs / (rows - 1) - 1:.3g}, before its weight and logarithm."
        )
    return encoder, Feed(pixels, plan.batch_size, plan.seed, device), plan
