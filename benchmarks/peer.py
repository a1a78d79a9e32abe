"""lightly's views, heads and losses, in a plain loop with the speed settings that torch offers."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from judging import SIZE
from lightly.loss import BarlowTwinsLoss, NTXentLoss, VICRegLoss
from lightly.models.modules import heads
from lightly.transforms import VICRegTransform
from lightly.transforms.utils import IMAGENET_NORMALIZE
from networks import autocast, plain_backbone
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision.transforms.functional import normalize

from neural_harmonics.augment.presets import PRESETS, Augmentation
from neural_harmonics.hardware import tuned_for_throughput
from neural_harmonics.models.backbones.base import measure_backbone

WARM_UP = 0.05
METHODS = {
    "simclr": (heads.SimCLRProjectionHead, lambda: NTXentLoss(temperature=0.2)),
    "vicreg": (heads.VICRegProjectionHead, VICRegLoss),
    "barlow_twins": (heads.BarlowTwinsProjectionHead, BarlowTwinsLoss),
}


@dataclass(frozen=True)
class Settings:
    method: str
    network: str
    rate: float
    workers: int
    batch: int = 256
    head: int = 512
    views: Augmentation = field(default=PRESETS["photos"], repr=False)


class Peer:
    def __init__(self, settings: Settings, device: torch.device) -> None:
        self.settings, self.device = settings, device
        torch.manual_seed(0)
        head, criterion = METHODS[settings.method]
        self.backbone = plain_backbone(settings.network)
        width, _ = measure_backbone(self.backbone, SIZE, 3)
        self._model = nn.Sequential(self.backbone, head(width, settings.head, settings.head))
        self._model.train().to(device, memory_format=torch.channels_last)
        self._criterion = criterion()
        self._optimizer = torch.optim.AdamW(
            self._model.parameters(), settings.rate, weight_decay=0.05, fused=True
        )

    def batches(self, pixels: np.ndarray) -> Iterator[list[Tensor]]:
        images, workers = (
            _PillowImages(pixels, _transform(self.settings.views)),
            self.settings.workers,
        )
        loader = DataLoader(
            images,
            self.settings.batch,
            sampler=RandomSampler(images, num_samples=10**9),
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,
            pin_memory=self.device.type == "cuda",
        )
        return iter(loader)

    def step(self, views: Sequence[Tensor]) -> None:
        both = torch.cat([view.to(self.device, non_blocking=True) for view in views])
        with autocast(self.device):
            outputs = self._model(both.contiguous(memory_format=torch.channels_last))
        self._criterion(*outputs.float().chunk(2)).backward()
        self._optimizer.step()
        self._optimizer.zero_grad()

    def train(self, pixels: np.ndarray, seconds: float) -> Iterator[float]:
        """Yield the seconds spent after each step. The caller's own time is not counted."""
        spent, resumed = 0.0, time.perf_counter()
        with tuned_for_throughput(self.device):
            for views in self.batches(pixels):
                done = spent / seconds
                share = min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
                self._optimizer.param_groups[0]["lr"] = self.settings.rate * share
                self.step(views)
                spent += time.perf_counter() - resumed
                yield spent
                if spent >= seconds:
                    return
                resumed = time.perf_counter()

    @torch.no_grad()
    def embed(self, pixels: np.ndarray) -> np.ndarray:
        self.backbone.eval()
        features = []
        for part in torch.from_numpy(pixels).split(256):
            images = part.to(self.device).permute(0, 3, 1, 2) / 255
            features.append(self.backbone(normalize(images, **IMAGENET_NORMALIZE)).cpu())
        self.backbone.train()
        return torch.cat(features).numpy()


class _PillowImages(Dataset):
    """Decoded images in memory, which is how torchvision serves CIFAR-10."""

    def __init__(self, pixels: np.ndarray, transform: Callable[..., list[Tensor]]) -> None:
        self.pixels, self.transform = pixels, transform

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, row: int) -> list[Tensor]:
        return self.transform(Image.fromarray(self.pixels[row]))


def _transform(views: Augmentation) -> VICRegTransform:
    """Of lightly's transforms, this one takes every strength that ours does."""
    return VICRegTransform(
        input_size=SIZE,
        min_scale=views.crop_area,
        hf_prob=views.horizontal_flip,
        cj_prob=views.jitter,
        cj_strength=1,
        cj_bright=views.brightness,
        cj_contrast=views.contrast,
        cj_sat=views.saturation,
        cj_hue=views.hue,
        random_gray_scale=views.grey,
        solarize_prob=views.solarise,
        gaussian_blur=0,
    )
