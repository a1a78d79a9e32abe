"""`harmonics probe`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from neural_harmonics.console import say
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.dataset import Data, open_dataset
from neural_harmonics.data.decoding import Pixels, decode
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.source import Source
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.evaluation.comparison import compare, make_task
from neural_harmonics.evaluation.linear import Features
from neural_harmonics.evaluation.probes import Scores
from neural_harmonics.files import PathLike
from neural_harmonics.models.encoder import Encoder, embed_pixels
from neural_harmonics.models.storage import load, load_untrained
from neural_harmonics.options import checked

_LARGEST_PIXEL_BASELINE = 32


def probe(
    run: PathLike | Encoder,
    data: Data,
    *,
    test: Data | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Scores:
    """Measure an encoder with labelled images, beside raw pixels and the untrained network.

    Args:
        run: A run's folder, or an encoder that is already open.
        data: Labelled images to fit the probes on. Arrays go in as {"images": x, "labels": y}.
        test: Labelled images to score on. By default `data`'s test split, or else a fifth of it.
        seed: Fixes which labels are drawn and held out.
        device: Where to open `run`: auto, cpu, cuda or cuda:N.

    Returns:
        What `--json` prints. `["linear"]["top1"]` and `["knn"]["top1"]` are fractions.
    """
    seed = checked(probe, {"seed": seed}, "option")["seed"]
    require(seed >= 0, "seed", seed, "0 or more")
    encoder = run if isinstance(run, Encoder) else load(run, device=device)
    untrained = load_untrained(encoder)
    dataset = open_dataset(data)
    training = dataset.for_training()
    testing = dataset.held_out() if test is None else open_dataset(test).for_testing()
    if testing and testing.files and _places(testing) == _places(training):
        raise HarmonicsError("The test set is the training set. Leave out --test to hold some out.")
    if testing and test is None:
        say(f"Testing on {testing.name}.")
    parts = [_Labelled.read(s, encoder._preprocessing) for s in (training, testing) if s]
    task = make_task(parts[0].labels, parts[1].labels if testing else None, seed)
    features = {
        "encoder": partial(_embeddings, encoder, parts),
        "untrained": partial(_embeddings, untrained, parts),
        "pixels": partial(_thumbnails, encoder._preprocessing, parts),
    }
    return compare(task, features, seed)


@dataclass(frozen=True)
class _Labelled:
    """The images of a source that are readable and have a label."""

    name: str
    pixels: Pixels
    rows: list[int]
    labels: list[str]

    @classmethod
    def read(cls, source: Source, preprocessing: Preprocessing) -> Self:
        labels = source.labels()
        if not any(labels):
            raise HarmonicsError(
                f"{source.name} has no labels. Put each class in a folder of its own, or give "
                "a Parquet file with a label column or a .npz file with a labels array."
            )
        cache = ImageCache(source)
        preprocessing.require_channels(cache.survey.channels, source.name)
        decoded = cache.decoded(preprocessing.layout)
        found = {i: label for i, row in enumerate(decoded.rows) if (label := labels[row])}
        if unlabelled := len(decoded.rows) - len(found):
            say(f"Left out {unlabelled:,} images of {source.name} that have no label.")
        return cls(source.name, decoded.pixels, list(found), list(found.values()))

    def __iter__(self) -> Iterator[Pixels]:
        return (self.pixels[row] for row in self.rows)


def _embeddings(encoder: Encoder, parts: Sequence[_Labelled]) -> Features:
    return np.concatenate([embed_pixels(encoder, part, "backbone", part.name) for part in parts])


def _thumbnails(preprocessing: Preprocessing, parts: Sequence[_Labelled]) -> Features:
    layout = replace(preprocessing.layout, size=min(preprocessing.size, _LARGEST_PIXEL_BASELINE))
    rows = [decode(image, layout).ravel() for part in parts for image in part]
    return np.array(rows, dtype=np.float32)


def _places(source: Source) -> tuple[list[str], int]:
    return [str(path.resolve()) for path in source.files], len(source.ids)
