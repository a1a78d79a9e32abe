"""lightly-train's default distillation, from DINOv2-small into our `compact` network.

    python benchmarks/peer_distilling.py TRAIN [TEST] --steps 900 --out FOLDER

lightly-train is under the AGPL and in none of our extras, so install it apart. Its schedule counts
steps, so choose --steps to fill the time. With no TEST, a fifth of TRAIN is held out for scoring.
"""

import argparse
import math
import os
import time
from pathlib import Path

import lightly_train
import numpy as np
import torch
from judging import SIZE, Course
from networks import plain_backbone
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms.functional import normalize
from transformers import AutoModel

from neural_harmonics.hardware import has_bfloat16


class Student(nn.Module):
    """lightly-train's interface for a network of one's own."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def get_model(self) -> nn.Module:
        return self.network

    def feature_dim(self) -> int:
        return 512

    def architecture_info(self) -> dict[str, str]:
        return {"model_type": "convolutional", "norm_type": "batchnorm"}

    def forward_features(self, x: Tensor) -> dict[str, Tensor]:
        return {"features": self.network(x)}

    def forward_pool(self, x: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"pooled_features": x["features"].mean((2, 3), keepdim=True)}


class Teacher(Student):
    """It enlarges the student's views, which would otherwise be only four of its patches."""

    def __init__(self, size: int) -> None:
        super().__init__(AutoModel.from_pretrained("facebook/dinov2-small"))
        self.size = size

    def feature_dim(self) -> int:
        return self.network.config.hidden_size

    def architecture_info(self) -> dict[str, str]:
        return {"model_type": "transformer", "norm_type": "layernorm"}

    def forward_features(self, x: Tensor) -> dict[str, Tensor]:
        tokens = self.network(functional.interpolate(x, self.size, mode="bicubic"))[0]
        side = self.size // self.network.config.patch_size
        return {"features": tokens[:, 1:].mT.unflatten(2, (side, side)), "cls_token": tokens[:, 0]}

    def forward_pool(self, x: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"pooled_features": x["cls_token"][..., None, None]}


def standardised(pixels: np.ndarray) -> Tensor:
    images = torch.from_numpy(pixels).movedim(-1, 1) / 255
    return normalize(images, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train")
    parser.add_argument("test", nargs="?")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--rate", type=float, default=0.02, help="its default is 0.0005")
    parser.add_argument("--teacher-size", type=int, default=56)
    parser.add_argument("--crop-area", type=float, default=0.7, help="its default is 0.14")
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    os.environ["LIGHTLY_TRAIN_EVENTS_DISABLED"] = "1"
    course = Course.open(given.train, given.test)
    if not (folder := given.out / f"{len(course.seen)} images").exists():
        folder.mkdir(parents=True)
        for row, pixels in enumerate(course.seen):
            Image.fromarray(pixels).save(folder / f"{row}.png")

    epochs = math.ceil(given.steps / (len(course.seen) // given.batch_size))
    start = time.perf_counter()
    torch.manual_seed(0)
    network = plain_backbone("compact")
    network[0].fit(standardised(course.seen[:1024]))
    lightly_train.pretrain(
        out=given.out / "run",
        overwrite=True,
        data=folder,
        model=Student(network),
        method_args={"teacher": Teacher(given.teacher_size)},
        epochs=epochs,
        trainer_args={"limit_train_batches": given.steps // epochs},
        precision="bf16-mixed" if has_bfloat16(torch.device("cpu")) else "32-true",
        batch_size=given.batch_size,
        num_workers=0,
        optim_args={"lr": given.rate},
        transform_args={
            "image_size": (SIZE, SIZE),
            "random_resize": {"min_scale": given.crop_area},
        },
    )
    seconds = time.perf_counter() - start

    @torch.no_grad()
    def embed(pixels: np.ndarray) -> np.ndarray:
        maps = map(network.eval(), standardised(pixels).split(256))
        return torch.cat([each.mean((2, 3)) for each in maps]).numpy()

    print(f"{seconds:.0f} s, kNN accuracy {course.accuracy(embed):.2%}")


if __name__ == "__main__":
    main()
