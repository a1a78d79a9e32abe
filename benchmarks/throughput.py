"""Views a second for lightly, for neural-harmonics and for the bare network, on the same work.

    python benchmarks/throughput.py CIFAR10 --network five-layer
    python benchmarks/throughput.py CIFAR10 --network resnet18 --steps 4

Each measurement has a process of its own. The contenders take turns, so that a machine whose
speed drifts treats them alike.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, RandomSampler

import neural_harmonics as nh
from neural_harmonics.console import console
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.dataset import open_dataset
from neural_harmonics.data.decoding import Layout
from neural_harmonics.hardware import has_bfloat16, pick_device, tuned_for_repetition
from neural_harmonics.models.backbones import build_backbone, design_backbone, measure_backbone
from neural_harmonics.models.projector import build_projector
from neural_harmonics.training.recipes import RECIPES

SIZE, BATCH, PROJECTOR, RATE = 32, 256, (2048, 2048, 2048), 1e-3
# The paper's CIFAR views, but resized bilinearly, as lightly's transform does.
AUGMENT = RECIPES["cifar10"]["augment"] | {"bicubic": False}


@dataclass(frozen=True)
class Work:
    data: str
    network: str
    steps: int
    warm_up: int
    device: torch.device

    def backbone(self) -> nn.Module:
        if self.network == "resnet18":
            return build_backbone(design_backbone("resnet18", SIZE, 3))
        layers, before = [], 3
        for width, kernel, stride in [(32, 2, 2), (64, 3, 2), (64, 3, 1), (128, 3, 2), (256, 3, 1)]:
            convolution = nn.Conv2d(before, width, kernel, stride, (kernel - 1) // 2, bias=False)
            layers += [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            before = width
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())

    def model(self, head: Callable[[int], nn.Module]) -> nn.Module:
        backbone = self.backbone()
        width, _ = measure_backbone(backbone, SIZE, 3)
        model = nn.Sequential(backbone, head(width)).train()
        return model.to(self.device, memory_format=torch.channels_last)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=has_bfloat16(self.device))

    def speed(self, step: Callable[..., None], batches: Iterable[object]) -> float:
        """Views a second after the warm-up. `batches` must outlast the steps."""
        times = []
        for count, batch in zip(range(1, self.warm_up + self.steps + 1), batches, strict=False):
            step(batch)
            if count in (self.warm_up, self.warm_up + self.steps):
                if self.device.type == "cuda":
                    torch.cuda.synchronize()
                times.append(time.perf_counter())
        return 2 * BATCH * self.steps / (times[1] - times[0])


class PillowImages(Dataset):
    """Decoded images in memory, which is how torchvision serves CIFAR-10."""

    def __init__(self, data: str, transform: Callable[[Image.Image], list[Tensor]]) -> None:
        cache = ImageCache(open_dataset(data).for_training())
        self.pixels = np.array(cache.decoded(Layout(SIZE, 3)).pixels)
        self.transform = transform

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, row: int) -> list[Tensor]:
        return self.transform(Image.fromarray(self.pixels[row]))


def time_lightly(work: Work, workers: int, tuned: bool) -> float:
    from lightly.loss import VICRegLoss
    from lightly.models.modules.heads import VICRegProjectionHead
    from lightly.transforms import VICRegTransform

    transform = VICRegTransform(
        input_size=SIZE,
        min_scale=AUGMENT["crop_area"],
        hf_prob=AUGMENT["horizontal_flip"],
        cj_prob=AUGMENT["jitter"],
        cj_strength=1,
        cj_bright=AUGMENT["brightness"],
        cj_contrast=AUGMENT["contrast"],
        cj_sat=AUGMENT["saturation"],
        cj_hue=AUGMENT["hue"],
        random_gray_scale=AUGMENT["grey"],
        solarize_prob=AUGMENT["solarise"],
        gaussian_blur=0,
    )
    images = PillowImages(work.data, transform)
    loader = DataLoader(
        images,
        BATCH,
        sampler=RandomSampler(images, num_samples=10**7),
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
        pin_memory=work.device.type == "cuda",
    )
    model = work.model(lambda width: VICRegProjectionHead(width, PROJECTOR[0], PROJECTOR[-1]))
    criterion, optimizer = VICRegLoss(), torch.optim.AdamW(model.parameters(), RATE, fused=True)

    def step(views: list[Tensor]) -> None:
        both = torch.cat([view.to(work.device, non_blocking=True) for view in views])
        with work.autocast():
            loss = criterion(*model(both.contiguous(memory_format=torch.channels_last)).chunk(2))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    with tuned_for_repetition(work.device) if tuned else nullcontext():
        return work.speed(step, loader)


def time_ours(work: Work) -> float:
    """Time a real call of `train`, by the log that it writes."""
    console.quiet = True
    with tempfile.TemporaryDirectory() as run:
        nh.train(
            work.data,
            run,
            method="vicreg",
            backbone=work.backbone(),
            projector=PROJECTOR,
            augment=AUGMENT,
            image_size=SIZE,
            early_scale=1,
            views=2,
            batch_size=BATCH,
            optimizer="adamw",
            learning_rate=RATE,
            compile=False,
            steps=work.warm_up + work.steps,
            device=str(work.device),
        )
        lines = map(json.loads, (Path(run) / "metrics.jsonl").read_text().splitlines())
        seconds = {line["step"]: line["seconds"] for line in lines}
    return 2 * BATCH * work.steps / (seconds[work.warm_up + work.steps] - seconds[work.warm_up])


def time_bare(work: Work) -> float:
    """The forward and backward pass alone: no data, augmentation, loss or optimiser."""
    model = work.model(partial(build_projector, widths=PROJECTOR))
    ready = torch.randn(2 * BATCH, 3, SIZE, SIZE).to(work.device, memory_format=torch.channels_last)
    gradient = torch.randn(2 * BATCH, PROJECTOR[-1], device=work.device)

    def step(views: Tensor) -> None:
        with work.autocast():
            outputs = model(views)
        outputs.backward(gradient)
        model.zero_grad()

    with tuned_for_repetition(work.device):
        return work.speed(step, repeat(ready))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="CIFAR-10's training images, in any form that train takes")
    parser.add_argument("--network", choices=["five-layer", "resnet18"], default="five-layer")
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 1, 2, 4])
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--warm-up", type=int, choices=range(1, 20), default=5, metavar="STEPS")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    work = Work(given.data, given.network, given.steps, given.warm_up, pick_device(given.device))

    contenders = {"neural-harmonics": time_ours, "bare network": time_bare}
    for tuned in (False, True):
        for workers in given.workers:
            name = f"lightly, {workers} workers{', with our process settings' * tuned}"
            contenders[name] = partial(time_lightly, workers=workers, tuned=tuned)
    speeds = {name: [] for name in contenders}
    for _ in range(given.rounds):
        for name, measure in contenders.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                speeds[name].append(process.submit(measure, work).result())
            console.print(f"{name}: {speeds[name][-1]:,.0f} views/s")

    ours = statistics.median(speeds["neural-harmonics"])
    print("| Contender | Views a second, median | Range | Our speed over theirs |")
    print("|---|---|---|---|")
    for name, measured in speeds.items():
        median, spread = statistics.median(measured), f"{min(measured):,.0f}–{max(measured):,.0f}"
        print(f"| {name} | {median:,.0f} | {spread} | {ours / median:.2f} |")


if __name__ == "__main__":
    main()
