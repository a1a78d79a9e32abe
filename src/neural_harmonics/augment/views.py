"""From a batch of images to its views."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neural_harmonics.augment.colour import per_view, recolour
from neural_harmonics.augment.geometry import reframe, warp
from neural_harmonics.augment.parameters import ViewParameters, draw
from neural_harmonics.augment.presets import Augmentation, resolve_augmentation
from neural_harmonics.distributed import SINGLE_PROCESS, Distributed
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.hardware import fork_rng, seed_torch, to_device
from neural_harmonics.options import convert

# A user's own augmentation: from images (B, C, H, W) in [0, 1] to one view of each.
Transform = Callable[[Tensor], Tensor]

# Resizing can leave a value this far above 1.
_ROUNDING = 1e-3
_MOST_COLOURS = 4


class Views:
    """The augmentation of `train`, for your own loop. It works on a whole batch, on its device.

    Args:
        augment: A preset's name, or a mapping of strengths, as for `train`.
        views: How many views to make of each image.
        size: The side of the square views, in pixels. By default, the images' shorter side.
        seed: Fixes the sequence of views. By default it is drawn from torch's generator.

    Example:
        >>> make_views = Views("overhead", views=4, size=24, seed=0)
        >>> make_views(torch.rand(8, 3, 32, 32)).shape
        torch.Size([4, 8, 3, 24, 24])
    """

    def __init__(
        self,
        augment: str | Mapping[str, Any] = "photos",
        *,
        views: int = 2,
        size: int | None = None,
        seed: int | None = None,
    ) -> None:
        views, size = convert("views", views, int), convert("size", size, int | None)
        require(views >= 1, "views", views, "1 or more")
        require(size is None or size >= 1, "size", size, "1 or more")
        self._augmentation, self._views, self._size = resolve_augmentation(augment), views, size
        self._rng = np.random.default_rng(int(torch.randint(2**62, ())) if seed is None else seed)

    def __call__(self, images: Tensor) -> Tensor:
        """From images (B, C, H, W), as uint8 or in [0, 1], to views (a, B, C, size, size).

        The views are float32, and in [0, 1]. Standardise them afterwards, and not before.
        """
        found = tuple(images.shape) if isinstance(images, Tensor) else type(images).__name__
        is_batch = isinstance(images, Tensor) and images.ndim == 4 and images.numel() > 0
        require(is_batch, "images", found, "a tensor of shape (B, C, H, W)")
        if images.shape[3] <= _MOST_COLOURS < images.shape[1]:
            raise HarmonicsError(f"Images {found} have their channels last. Permute (0, 3, 1, 2).")
        images = images / 255 if images.dtype == torch.uint8 else images.float()
        # On a GPU, reading the values would make every step wait.
        if images.is_cpu and not 0 <= images.min() <= images.max() <= 1 + _ROUNDING:
            raise HarmonicsError(
                f"The images run from {images.min():.3g} to {images.max():.3g}. "
                "Give uint8, or values in [0, 1], and standardise the views afterwards."
            )
        make_views = ViewMaker(self._augmentation, images.device)
        size = self._size or min(images.shape[2:])
        with fork_rng(images.device):
            return make_views(images, self._views, size, self._rng)


class ViewMaker:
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
