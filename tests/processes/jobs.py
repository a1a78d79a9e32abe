"""What the processes of these tests do. Results and errors go to files in `folder`."""

import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

import neural_harmonics as nh
from neural_harmonics import cli
from neural_harmonics.display import page
from neural_harmonics.distributed import process_group
from neural_harmonics.methods import METHODS
from neural_harmonics.training import calibration
from neural_harmonics.training.checkpoint.resuming import Request
from neural_harmonics.training.config.options import CustomParts, TrainOptions
from neural_harmonics.training.monitor import monitor
from neural_harmonics.training.setup import Setup
from neural_harmonics.training.stepper import Stepper

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 12, 12, 3), dtype=np.uint8)


def rank():
    return int(os.environ["RANK"])


def backbone(dropout):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(dropout),
        nn.Conv2d(8, 8, 3, bias=False),
    )  # fmt: skip


def gradients(folder, device, teacher):
    options = TrainOptions(
        batch_size=16, projector=(16, 4), augment={"noise": 0.1}, precision="float32",
        compile=False, device=device,
    )  # fmt: skip
    found = {}
    with process_group() as distributed:
        kinds = {name: {"method": name} for name in METHODS} | {"taught": {"teacher": str(teacher)}}
        for name, kind in kinds.items():
            request, custom = (
                Request(replace(options, **kind), {}),
                CustomParts(backbone=backbone(0)),
            )
            setup = Setup(IMAGES, folder, request, custom, distributed)
            stepper = Stepper(setup, distributed.on_main(setup.consult_teacher))
            found[name] = stepper.update.backward(stepper.views(1, 1.0)) | {
                key: p.grad for key, p in stepper.method.named_parameters() if p.requires_grad
            }
    torch.save(found, folder / f"{rank()} of {distributed.world_size}.pt")


def train(folder, upset=None, by_rank=None, **options):
    """`upset` is (rank, what, when): something that befalls one process, at a step or a save."""
    who, what, when = upset or (None, None, None)
    network, train_step, write, saves = backbone(0.1), Stepper.train_step, Path.write_bytes, []

    def eventful_step(self, step, progress):
        befalls = (rank(), step) == (who, when)
        if befalls and what in ("SIGKILL", "SIGTERM"):
            signal.raise_signal(signal.Signals[what])
        if befalls and what == "NaN":
            layer = self.setup.encoder.backbone[0]
            with layer.register_forward_hook(lambda *call: call[2] * torch.nan):
                return train_step(self, step, progress)
        (folder / f"step of {rank()}").write_text(str(step))
        return train_step(self, step, progress)

    def eventful_write(path, content):
        saves.append(path)
        if (rank(), what, len(saves)) == (who, "SIGKILL in a save", when):
            write(path, content[: len(content) // 2])
            signal.raise_signal(signal.SIGKILL)
        return write(path, content)

    # The report would take longer than the run.
    page.write_report = monitor.build_gallery = lambda *_: None
    calibration._FEWEST_PAIRS = 32
    Stepper.train_step, Path.write_bytes = eventful_step, eventful_write
    usual = {"batch_size": 8, "projector": [16, 8], "optimizer": "muon", "checkpoint_minutes": 0}
    options = {"data": IMAGES, **usual, **options, **(by_rank or {}).get(rank(), {})}
    encoder = nh.train(out=folder / "run", backbone=network, resume=True, device="cpu", **options)
    np.save(folder / f"harmonics of {rank()}.npy", encoder.embed(IMAGES, layer="harmonics"))


def command(folder, words):
    with (folder / f"output of {rank()}").open("w") as output:
        os.dup2(output.fileno(), sys.stderr.fileno())
    sys.exit(cli.main([str(word) for word in words]))


def embed(folder, run, data):
    nh.embed(run, data, folder / "embeddings.npz", device="cpu")


if "JOB" in globals():
    job, variables, arguments = globals()["JOB"]
    os.environ.update({name: str(value) for name, value in variables.items()})
    torch.set_num_threads(1)
    try:
        globals()[job](**arguments)
    except nh.HarmonicsError as error:
        (arguments["folder"] / f"error of {rank()}").write_text(str(error))
        sys.exit(2)
