"""From a batch of images to its views."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neural_harmonics.augment.colour import per_view, recolour
from neural_harmonics.augment.geometry import reframe, warp
from neural_harmonics.augment.parameters import ViewParameters, draw
from neural_harmonics.augment.presets import Augmentation
from neural_harmonics.distributed import SINGLE_PROCESS, Distributed
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.hardware import seed_torch, to_device

# A user's own augmentation: from images (B, C, H, W) in [0, 1] to one view of each.
Transform = Callable[[Tensor], Tensor]


class Views:
    """Makes views whose randomness all comes from the generator that it is handed.

    Under torchrun, each process draws for the whole batch and makes the views of its own shard.
    """

    def __init__(
        self,
        augmentation: Augmentation | Transform,
        device: torch.device,
        distributed: Distributed = SINGLE_PROCESS,
    ) -> None:
        self.augmentation, self.device, self._distributed = augmentation, device, distributed
        self._noise_source = torch.Generator(device)

    def __call__(self, images: Tensor, views: int, size: int, rng: np.random.Generator) -> Tensor:
        """Return views (a, B, C, size, size). This also seeds torch's global generator."""
        strength, distributed = self.augmentation, self._distributed
        if not isinstance(strength, Augmentation):
            seed_torch(int(rng.integers(2**63)) + distributed.rank, self.device)
            return torch.stack([_transformed(strength, images, size) for _ in range(views)])
        part = distributed.shard(batch := len(images) * distributed.world_size)
        drawn = to_device(draw(strength, views, batch, rng)[..., part].contiguous(), self.device)
        noise_seed, global_seed = rng.integers(2**63, size=2).tolist()
        seed_torch(global_seed + distributed.rank, self.device)
        noise = None
        if strength.noise:
            shape = (views, batch, images.shape[1], size, size)
            source = self._noise_source.manual_seed(noise_seed)
            noise = torch.randn(shape, generator=source, device=self.device)[:, part]
        return apply_views(images, ViewParameters(*drawn), strength, size, noise)


def apply_views(
    images: Tensor,
    drawn: ViewParameters,
    strength: Augmentation,
    size: int,
    noise: Tensor | None = None,
) -> Tensor:
    """Turn images (B, C, H, W) in [0, 1] into views (a, B, C, size, size) in [0, 1].

    Only `strength` decides which operations run, so the host never waits for the device.
    """
    views = reframe(images, drawn, strength, size)
    if strength.warps:
        views = warp(views, drawn)
    views = recolour(views, drawn, strength)
    if noise is not None:
        views = torch.addcmul(views, noise, per_view(drawn.noise)).clamp_(0, 1)
    return views


def _transformed(transform: Transform, images: Tensor, size: int) -> Tensor:
    view = transform(images.clone())  # It may work in place.
    is_batch = isinstance(view, Tensor) and view.ndim == 4 and view.is_floating_point()
    if not is_batch or view.shape[:2] != images.shape[:2]:
        raise HarmonicsError(
            f"augment must turn a float batch {tuple(images.shape)} into one with the same images "
            f"and channels. It returned {getattr(view, 'shape', type(view).__name__)}."
        )
    if view.shape[2:] == (size, size):
        return view
    return functional.interpolate(view, size, mode="bilinear", antialias=True)
