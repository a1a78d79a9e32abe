"""Everything before the first step. All that can be refused is refused here."""

import copy
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from neural_harmonics.augment.presets import IGNORED
from neural_harmonics.augment.views import Transform, Viewer
from neural_harmonics.console import say
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.dataset import Data, open_dataset
from neural_harmonics.data.decoding import Layout
from neural_harmonics.errors import require
from neural_harmonics.hardware import seed_torch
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
from neural_harmonics.training.images import prepared, surveyed
from neural_harmonics.training.method import Method
from neural_harmonics.training.monitor import Monitor
from neural_harmonics.training.plan import Plan
from neural_harmonics.training.sample import Sample


def set_up(
    data: Data,
    run: Path,
    options: TrainOptions,
    method: Method,
    device: torch.device,
    module: nn.Module | None = None,
    transform: Transform | None = None,
) -> tuple[Encoder, Feed, Plan, Monitor]:
    """Decode the images, settle every setting and build the network."""
    name = choose_backbone(options, device)
    if module is None:
        require_backbone(name)
    if fixed_size(name) and options.early_scale:
        require(options.early_scale == 1, "early_scale", options.early_scale, f"1 for {name}")
    if transform is None:
        options.augmentation()
    cache = ImageCache(open_dataset(data).for_training())
    headers = surveyed(cache, options.reading())
    side, channels = headers.side, headers.channels
    size = choose_image_size(options, name, side, device)

    seed_torch(options.seed, device)
    blueprint = design_backbone(name if module is None else module, size, channels)
    backbone = build_backbone(blueprint) if module is None else copy.deepcopy(module).cpu()
    width, flops = measure_backbone(backbone, size, channels)

    layout = Layout(stored_size(size, side), channels, options.fit, options.reading())
    decoded, preprocessing = prepared(cache, layout, size)
    pixels = decoded.pixels
    plan = choose_plan(
        options,
        method,
        device,
        image_size=size,
        images=len(pixels),
        forward_flops=flops,
        transform=transform,
    )
    outputs = plan.projector[-1] if plan.projector else width
    method.try_out(plan.views, plan.batch_size, outputs, device)
    encoder = Encoder(backbone, blueprint, [width, *plan.projector], preprocessing, run).to(device)
    feed = Feed(pixels, plan.batch_size, plan.seed, device)
    if transform is not None:
        first = encoder._scaling.to_unit(feed.batch(0))
        Viewer(transform, device)(first, 1, size, np.random.default_rng(0))
    _announce(encoder, plan, len(pixels), options.augment)
    monitor = Monitor(encoder, plan, partial(Sample.draw, encoder, cache.source, decoded, plan))
    return encoder, feed, plan, monitor


def _announce(encoder: Encoder, plan: Plan, images: int, augment: object) -> None:
    device, backbone = plan.device, encoder._blueprint["name"]
    channels = f"{(count := len(encoder._preprocessing.mean))} channel{'s' * (count > 1)}"
    width, outputs = encoder._widths[0], encoder._widths[-1]
    preset = augment if isinstance(augment, str) else "as configured"
    ignored = f", which teaches it to ignore {IGNORED[preset]}" if preset in IGNORED else ""
    threads = f" ({torch.get_num_threads()} threads)" if device.type == "cpu" else ""
    say(
        f"Data      {images:,} images, {plan.image_size} px, {channels}\n"
        f"Backbone  {backbone}, {width} features; projector {list(plan.projector)}\n"
        f"Method    {plan.method.name}, {plan.views} views of {plan.batch_size} images a step\n"
        f"Augment   {preset}{ignored}\n"
        f"Budget    {plan.budget}; {plan.optimizer} at rate {plan.learning_rate:g}\n"
        f"Device    {device}{threads}, {plan.precision}{', compiled' * plan.compile}"
    )
    rows = plan.views * plan.batch_size
    if plan.method.name == "rqmin" and rows < outputs:
        say(
            f"{rows} views cannot make {outputs} outputs orthogonal: the quadratic penalty "
            f"cannot fall below {outputs / (rows - 1) - 1:.3g}, before its weight and logarithm."
        )
