"""Views a second for lightly, for neural-harmonics and for the bare network, on the same work.

    python benchmarks/throughput.py CIFAR10 --network five-layer
    python benchmarks/throughput.py CIFAR10 --network resnet18 --steps 4

Each measurement has a process of its own. The contenders take turns, so that a machine whose
speed drifts treats them alike.
"""

import argparse
import json
import logging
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

import torch
from judging import SIZE, decoded
from networks import autocast, plain_backbone
from torch import Tensor, nn

import neural_harmonics as nh
from neural_harmonics.augment.presets import resolve_augmentation
from neural_harmonics.hardware import pick_device, tuned_for_throughput
from neural_harmonics.logs import console, logger
from neural_harmonics.models.backbones.base import measure_backbone
from neural_harmonics.models.encoder import build_projector
from neural_harmonics.training.config.recipes import RECIPES

IMAGES, BATCH, PROJECTOR, RATE = 50_000, 256, (2048, 2048, 2048), 1e-3
# The paper's CIFAR views, but resized bilinearly, as lightly's transform does.
AUGMENT = RECIPES["cifar10"]["augment"] | {"bicubic": False}


@dataclass(frozen=True)
class Work:
    data: str
    network: str
    steps: int
    warm_up: int
    device: torch.device
    projector: tuple[int, ...] = PROJECTOR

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


def time_lightly(work: Work, workers: int, tuned: bool) -> float:
    from peer import Peer, Settings  # The other contenders run without lightly.

    views = resolve_augmentation(AUGMENT)
    settings = Settings("vicreg", work.network, RATE, workers, BATCH, work.projector[0], views)
    peer = Peer(settings, work.device)
    with tuned_for_throughput(work.device) if tuned else nullcontext():
        return work.speed(peer.step, peer.batches(decoded(work.data)[0]))


def time_ours(work: Work, compiled: bool = False, replayed: bool = True) -> float:
    """Time a real call of `train`, by the log that it writes."""
    logger.setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as run:
        nh.train(
            work.data,
            run,
            method="vicreg",
            backbone="resnet18" if work.network == "resnet18" else plain_backbone(work.network),
            projector=work.projector,
            augment=AUGMENT,
            image_size=SIZE,
            early_scale=1,
            views=2,
            batch_size=BATCH,
            optimizer="adamw",
            learning_rate=RATE,
            compile=compiled,
            cuda_graph=replayed,
            steps=work.warm_up + work.steps,
            device=str(work.device),
        )
        lines = map(json.loads, (Path(run) / "metrics.jsonl").read_text().splitlines())
        seconds = {line["step"]: line["seconds"] for line in lines}
    return 2 * BATCH * work.steps / (seconds[work.warm_up + work.steps] - seconds[work.warm_up])


def time_bare(work: Work) -> float:
    """The forward and backward pass alone: no data, augmentation, loss or optimiser."""
    backbone = plain_backbone(work.network)
    projector = build_projector(measure_backbone(backbone, SIZE, 3)[0], work.projector)
    model = nn.Sequential(backbone, projector).train()
    model.to(work.device, memory_format=torch.channels_last)
    ready = torch.randn(2 * BATCH, 3, SIZE, SIZE).to(work.device, memory_format=torch.channels_last)
    gradient = torch.randn(2 * BATCH, work.projector[-1], device=work.device)

    def step(views: Tensor) -> None:
        with autocast(work.device):
            outputs = model(views)
        outputs.backward(gradient)
        model.zero_grad()

    with tuned_for_throughput(work.device):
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
    on_gpu = work.device.type == "cuda"
    # On a GPU those settings are only cudnn.benchmark, which anyone would turn on.
    for tuned in (True,) if on_gpu else (False, True):
        for workers in given.workers:
            name = f"lightly, {workers} workers{', with our process settings' * tuned}"
            contenders[name] = partial(time_lightly, workers=workers, tuned=tuned)
    if on_gpu:
        contenders["neural-harmonics, compiled"] = partial(time_ours, compiled=True)
    speeds = {name: [] for name in contenders}
    for _ in range(given.rounds):
        for name, measure in contenders.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                speeds[name].append(process.submit(measure, work).result())
            console.print(f"{name}: {speeds[name][-1]:,.0f} views/s")

    ours = statistics.median(speeds["neural-harmonics"])
    print("| Contender | Views a second, median | Range | Seconds an epoch | Ours over theirs |")
    print("|---|---|---|---|---|")
    for name, measured in speeds.items():
        median, spread = statistics.median(measured), f"{min(measured):,.0f}–{max(measured):,.0f}"
        epoch = 2 * IMAGES / median
        print(f"| {name} | {median:,.0f} | {spread} | {epoch:,.2f} | {ours / median:.2f} |")


if __name__ == "__main__":
    main()
