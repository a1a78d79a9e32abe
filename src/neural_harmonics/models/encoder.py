"""A trained network together with its preprocessing."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from neural_harmonics.data.dataset import Data, open_dataset
from neural_harmonics.data.decoding import Pixels, UnreadableError, decode
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.reading import read_each, survey
from neural_harmonics.data.source import Source
from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.hardware import tuned_for_repetition
from neural_harmonics.models.backbones import Blueprint, pooled
from neural_harmonics.models.projector import build_projector

Layer = Literal["backbone", "projector"]
Embeddings = NDArray[np.float32]

_PIXELS_PER_BATCH = 256 * 32 * 32
_SMALLEST_BATCH = 32


class Encoder(nn.Module):
    """An image encoder, as `train` and `load` return it.

    `embed` takes images as they are stored. Calling the module takes a float tensor
    (N, C, size, size) scaled to [0, 1], and returns the backbone's features with gradients.

    Attributes:
        backbone: The network that gives the features. It takes standardised images.
        projector: The head whose output the loss saw.
        run: The folder that the encoder is stored in.
    """

    _low: Tensor
    _span: Tensor
    _mean: Tensor
    _std: Tensor

    def __init__(
        self,
        backbone: nn.Module,
        blueprint: Blueprint,
        widths: Sequence[int],
        preprocessing: Preprocessing,
        run: Path,
    ) -> None:
        """Private. `widths` are those of the features and then of each projector layer."""
        super().__init__()
        self.backbone = backbone
        self.projector = build_projector(widths[0], widths[1:])
        self.run = run
        self._blueprint, self._widths, self._preprocessing = blueprint, list(widths), preprocessing
        constants = {
            "_low": preprocessing.low,
            "_span": np.subtract(preprocessing.high, preprocessing.low),
            "_mean": preprocessing.mean,
            "_std": preprocessing.std,
        }
        for name, values in constants.items():
            per_channel = torch.tensor(values, dtype=torch.float32)[:, None, None]
            self.register_buffer(name, per_channel, persistent=False)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, layer: Layer = "backbone") -> Tensor:
        inputs = self._standardise(images).contiguous(memory_format=torch.channels_last)
        features = pooled(self.backbone(inputs))
        return features if layer == "backbone" else self.projector(features)

    def embed(self, images: Data, *, layer: Layer = "backbone") -> Embeddings:
        """Return one float32 row for each image, in order.

        Args:
            images: Paths of image files, an array (N, H, W) or (N, H, W, C) on the scale of the
                training images, or anything else that `train` takes.
            layer: The backbone's features, which suit most uses, or the projector's output.

        Raises:
            HarmonicsError: If an image cannot be read, or does not suit the encoder.
        """
        parts = []
        for source in open_dataset(images).splits.values():
            embeddings, unreadable = embed_source(self, source, layer)
            for row, reason in unreadable.items():
                raise HarmonicsError(f"Cannot read image {source.ids[row]}: {reason}.")
            parts.append(embeddings)
        return np.concatenate(parts)

    def _scale(self, pixels: Tensor) -> Tensor:
        """From stored pixels (N, H, W, C) to images (N, C, H, W) in [0, 1]."""
        planes = pixels.permute(0, 3, 1, 2).contiguous()
        return (planes - self._low).div_(self._span)

    def _standardise(self, images: Tensor) -> Tensor:
        return (images - self._mean) / self._std


def embed_source(
    encoder: Encoder, source: Source, layer: Layer
) -> tuple[Embeddings, dict[int, str]]:
    """Embed the readable images as they are decoded. Also say why each other row was not."""
    preprocessing = encoder._preprocessing
    preprocessing.require_channels(survey(source).channels, source.name)
    unreadable = {}

    def readable() -> Iterator[Pixels]:
        decoding = read_each(source, partial(decode, layout=preprocessing.layout), "Embedding")
        for row, result in enumerate(decoding):
            if isinstance(result, UnreadableError):
                unreadable[row] = str(result)
            else:
                yield result

    return embed_pixels(encoder, readable(), layer, source.name), unreadable


def embed_pixels(encoder: Encoder, images: Iterable[Pixels], layer: Layer, name: str) -> Embeddings:
    """Embed decoded images in float32 and evaluation mode, so that batching changes nothing."""
    if layer not in get_args(Layer):
        raise unknown("layer", layer, get_args(Layer))
    device = encoder._mean.device
    batch_size = max(_SMALLEST_BATCH, _PIXELS_PER_BATCH // encoder._preprocessing.size**2)
    parts = [np.empty((0, encoder._widths[0 if layer == "backbone" else -1]), np.float32)]
    extremes = []
    remaining, was_training = iter(images), encoder.training
    try:
        encoder.eval()
        with torch.no_grad(), tuned_for_repetition(device):
            while batch := list(islice(remaining, batch_size)):
                pixels = np.stack(batch)
                extremes += [pixels.min(), pixels.max()]
                scaled = encoder._scale(torch.from_numpy(pixels).to(device))
                parts.append(encoder(scaled, layer).float().cpu().numpy())
    finally:
        encoder.train(was_training)
    if extremes:
        encoder._preprocessing.require_scale(np.array(extremes), name)
    return np.concatenate(parts)
