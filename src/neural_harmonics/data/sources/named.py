"""Well-known data sets, which torchvision downloads on first use."""

from functools import partial

import numpy as np

from neural_harmonics.data.sources.arrays import open_array
from neural_harmonics.data.sources.base import Source
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import cache_root

NAMED = {"cifar10": "CIFAR10", "cifar100": "CIFAR100", "fashion-mnist": "FashionMNIST"}


def open_named(name: str) -> dict[str, Source]:
    from torchvision import datasets  # Imported late, because it loads torch.

    root = cache_root() / "datasets"
    sources: dict[str, Source] = {}
    for split in ("train", "test"):
        try:
            part = getattr(datasets, NAMED[name])(root, train=split == "train", download=True)
        except (OSError, RuntimeError) as error:
            raise HarmonicsError(
                f"Cannot download {name}: {str(error).splitlines()[0]}\n"
                f"Check the connection, or put torchvision's files for it in {root}."
            ) from error
        labels = partial(np.take, part.classes, np.asarray(part.targets))
        sources[split] = open_array(part.data, f"{name} ({split})", (), labels, split)
    return sources
