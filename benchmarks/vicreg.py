"""Our VICReg under the paper's recipe, step by step beside lightly's loss and LARS.

    python benchmarks/vicreg.py CIFAR10/train --steps 200 --epochs 1000

Both start from the same weights and see the same views. --epochs is the length of the schedule, of
which only the first --steps are taken. lightly's LARS lacks the recipe's clipping, so before each
step its trust coefficient is set to what clipping would leave. --unclipped leaves it at 0.02.
"""

import argparse
import copy
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
from lightly.loss.vicreg_loss import covariance_loss, invariance_loss, variance_loss
from lightly.utils.lars import LARS
from torch import Tensor, nn

from neural_harmonics.hardware import tuned_for_throughput
from neural_harmonics.training.checkpoint.resuming import Request
from neural_harmonics.training.config.merging import gather_options
from neural_harmonics.training.config.options import TrainOptions
from neural_harmonics.training.setup import Setup
from neural_harmonics.training.stepper import Stepper

TRUST, DECAY = 0.02, 1e-4
TERMS = ("invariance", "variance", "covariance")


class Reference:
    def __init__(self, encoder: nn.Module, clips: bool) -> None:
        self.encoder, self.clips = copy.deepcopy(encoder), clips
        groups = [
            {"params": [p], "weight_decay": DECAY * (p.ndim > 1)} for p in self.encoder.parameters()
        ]
        self.optimizer = LARS(groups, lr=0, momentum=0.9, trust_coefficient=TRUST)

    def step(self, views: Tensor, rate: float) -> list[float]:
        first, second = self.encoder(views.flatten(0, 1), "projector").chunk(2)
        terms = [
            25 * invariance_loss(first, second),
            25 * (variance_loss(first) + variance_loss(second)),
            covariance_loss(first) + covariance_loss(second),
        ]
        self.optimizer.zero_grad()
        sum(terms).backward()
        for group in self.optimizer.param_groups:
            (weight,), group["lr"] = group["params"], rate
            if self.clips and group["weight_decay"]:
                plain = (weight.grad.norm() / weight.detach().norm()).item() + DECAY
                group["trust_coefficient"] = min(TRUST / rate, plain)
        self.optimizer.step()
        return [term.item() for term in terms]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--epochs", type=int, default=1000)
    parser.add_argument("--backbone", default="compact")
    parser.add_argument("--unclipped", action="store_true")
    given = parser.parse_args()
    chosen = {"epochs": given.epochs, "backbone": given.backbone, "precision": "float32"}
    options = gather_options(None, {"recipe": "cifar10", "method": "vicreg", **chosen})
    with tempfile.TemporaryDirectory() as run:
        setup = Setup(given.train, Path(run), Request(TrainOptions(**options), {}))
    setup.calibrator.calibrate()
    stepper = Stepper(setup)
    config, reference = setup.config, Reference(setup.encoder, not given.unclipped)
    schedule, gaps = config.budget.progress(setup.loader.steps_per_epoch, 0), []

    print(f"| Step | Rate | {' | '.join(f'{name}: ours, theirs' for name in TERMS)} |")
    print("|---|---|---|---|---|")
    with tuned_for_throughput(setup.device):
        for step, progress in enumerate(islice(schedule, given.steps)):
            rate = stepper.schedule.rate(config.learning_rate, progress)
            theirs = reference.step(stepper.views(step, progress)[0], rate)
            terms = stepper.train_step(step, progress)
            ours = [terms[name].item() for name in TERMS]
            gaps.append(np.abs(np.divide(ours, theirs) - 1))
            if step < 10 or step % 10 == 9:
                cells = " | ".join(f"{a:.4g}, {b:.4g}" for a, b in zip(ours, theirs, strict=True))
                print(f"| {step + 1} | {rate:.2g} | {cells} |", flush=True)
    for name, each in zip(TERMS, np.transpose(gaps), strict=True):
        print(f"{name}: the largest gap is {each.max():.2%}, and the mean {each.mean():.3%}.")


if __name__ == "__main__":
    main()
