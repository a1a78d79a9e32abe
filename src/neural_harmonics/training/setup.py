"""Everything before the first step. All that can be refused is refused here."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from neural_harmonics.augment.presets import IGNORED, PRESETS
from neural_harmonics.augment.views import Transform, Viewer
from neural_harmonics.console import say
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.dataset import Data, open_dataset
from neural_harmonics.data.decoding import Layout
from neural_harmonics.errors import require
from neural_harmonics.hardware import seed_torch
from neural_harmonics.models.backbones import fixed_size, measure_backbone
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.starts import Start
from neural_harmonics.team import ALONE, Team
from neural_harmonics.training.board import require_tensorboard
from neural_harmonics.training.checkpoint import Checkpoint
from neural_harmonics.training.config import TrainOptions
from neural_harmonics.training.defaults import choose_image_size, choose_plan, stored_size
from neural_harmonics.training.feed import Feed
from neural_harmonics.training.images import prepared, surveyed
from neural_harmonics.training.method import Method
from neural_harmonics.training.plan import Plan
from neural_harmonics.training.resuming import require_same_images
from neural_harmonics.training.sample import Sample

_SHARED_SETTINGS = (
    "method", "loss", "backbone", "batch_size", "image_size", "augment", "seed", "views",
    "projector", "fit", "early_scale", "optimizer", "learning_rate", "weight_decay", "stream",
    "batch_norm", "schedule", "loss_scale",
)  # fmt: skip


@dataclass(frozen=True)
class Parts:
    """`images` holds a digest of each training image."""

    encoder: Encoder
    feed: Feed
    plan: Plan
    images: torch.Tensor
    draw_sample: Callable[[], Sample]


def set_up(
    data: Data,
    run: Path,
    options: TrainOptions,
    method: Method,
    start: Start,
    device: torch.device,
    transform: Transform | None = None,
    team: Team = ALONE,
    saved: Checkpoint | None = None,
) -> Parts:
    """Decode the images, settle every setting and build the network."""
    if fixed_size(start.name) and options.early_scale:
        require(options.early_scale == 1, "early_scale", options.early_scale, f"1 for {start.name}")
    if transform is None:
        options.augmentation()
    if options.tensorboard:
        require_tensorboard()
    cache = ImageCache(open_dataset(data).for_training(), options.stream)
    headers = surveyed(cache, options.reading())
    side, channels = headers.side, start.channels(headers.channels)
    size = choose_image_size(options, start, side, device)

    seed_torch(options.seed, device)
    blueprint, backbone = start.build(size, channels)
    width, flops = measure_backbone(backbone, size, channels)

    layout = Layout(stored_size(size, side), channels, options.fit, options.reading())
    decoded = prepared(cache, layout)
    images = torch.from_numpy(np.asarray(decoded.tally.digests))
    if saved:
        require_same_images(run, saved.images, images, decoded.tally.ids(cache.source))
    plan = choose_plan(
        options,
        method,
        start,
        device,
        image_size=size,
        images=len(images),
        forward_flops=flops,
        transform=transform,
        team=team,
    )
    widths = [width, *plan.projector]
    method.try_out(plan.views, plan.batch_size, widths[-1], device)
    preprocessing = start.preprocessing(decoded, size, cache.source.name)
    encoder = Encoder(backbone, blueprint, widths, preprocessing, run).to(device)
    start.restore_projector(encoder)
    feed = Feed(decoded.pixels, plan.batch_size, plan.seed, device, team)
    if transform is not None:
        first = encoder._scaling.to_unit(feed.whole_batch(0))
        Viewer(transform, device)(first, 1, size, np.random.default_rng(0))
    settings = asdict(plan.as_options())
    team.require_same(
        {"their images": hashlib.sha256(decoded.tally.digests).hexdigest()}
        | {name: settings[name] for name in _SHARED_SETTINGS}
    )
    draw_sample = partial(Sample.draw, encoder, cache.source, decoded, plan)
    return Parts(encoder, feed, plan, images, draw_sample)


def announce(parts: Parts, augment: object) -> None:
    encoder, plan = parts.encoder, parts.plan
    device, backbone = plan.device, encoder._blueprint["name"]
    channels = f"{(count := len(encoder._preprocessing.mean))} channel{'s' * (count > 1)}"
    width, outputs = encoder._widths[0], encoder._widths[-1]
    alike = (name for name, preset in PRESETS.items() if preset == plan.augmentation)
    preset = augment if isinstance(augment, str) else next(alike, "as configured")
    ignored = f", which teaches it to ignore {IGNORED[preset]}" if preset in IGNORED else ""
    threads = f" ({torch.get_num_threads()} threads)" if device.type == "cpu" else ""
    origin = f" from {plan.init}" if plan.init else ""
    team = f", in each of {plan.team.size} processes" * (plan.team.size > 1)
    say(
        f"Data      {len(parts.images):,} images, {plan.image_size} px, {channels}"
        f"{', streamed' * plan.stream}\n"
        f"Backbone  {backbone}{origin}, {width} features; projector {list(plan.projector)}\n"
        f"Method    {plan.method.name}, {plan.views} views of {plan.batch_size} images a step\n"
        f"Augment   {preset}{ignored}\n"
        f"Budget    {plan.budget}; {plan.optimizer} at rate {plan.learning_rate:g}\n"
        f"Device    {device}{threads}, {plan.precision}{', compiled' * plan.compile}{team}"
    )
    if bands := encoder._preprocessing.constant_bands:
        say(f"These bands are constant, and the network sees zeros: {', '.join(map(str, bands))}.")
    rows = plan.views * plan.batch_size
    if plan.method.name == "rqmin" and rows < outputs:
        say(
            f"{rows} views cannot make {outputs} outputs orthogonal: the quadratic penalty "
            f"cannot fall below {outputs / (rows - 1) - 1:.3g}, before its weight and logarithm."
        )
