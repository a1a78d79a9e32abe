"""Streaming a source's images through an encoder."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from neural_harmonics.data.decoding import Layout
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.passes import decode_all
from neural_harmonics.data.source import Source
from neural_harmonics.data.tally import Tally
from neural_harmonics.errors import require, unknown
from neural_harmonics.hardware import tuned_for_repetition
from neural_harmonics.options import converted

if TYPE_CHECKING:
    from neural_harmonics.models.encoder import Encoder

Layer = Literal["backbone", "projector", "harmonics"]
Embeddings = NDArray[np.float32]

_PIXELS_PER_BATCH = 256 * 32 * 32
_SMALLEST_BATCH = 32


def embed_source(
    encoder: "Encoder", source: Source, layout: Layout, layer: Layer, dims: int | None = None
) -> tuple[Embeddings, Tally]:
    """Embed the usable images as they are decoded. The tally says which those were."""
    tally = Tally()
    parts = list(embedded_batches(encoder, source, layout, layer, dims, tally))
    encoder._preprocessing.require_scale(tally.ranges, source.name)
    return np.concatenate(parts) if parts else np.empty((0, 0), np.float32), tally


def embedded_batches(
    encoder: "Encoder", source: Source, layout: Layout, layer: Layer, dims: int | None, tally: Tally
) -> Iterator[Embeddings]:
    if layer not in get_args(Layer):
        raise unknown("layer", layer, get_args(Layer))
    if dims is not None:
        dims, stored = converted("dims", dims, int), len(encoder.eigenvalues)
        require(layer == "harmonics", "layer", layer, "harmonics when dims is given")
        require(1 <= dims <= stored, "dims", dims, f"from 1 to the {stored} harmonics of this run")
    for pixels in batches(encoder, source, layout, tally):
        yield np.ascontiguousarray(embed_batch(encoder, pixels, layer)[:, :dims])


def batches(encoder: "Encoder", source: Source, layout: Layout, tally: Tally) -> Iterator[Pixels]:
    """Yield decoded batches. Afterwards, check the tally's ranges with `require_scale`."""
    images = decode_all(source, layout, tally, "Embedding")
    batch_size = max(_SMALLEST_BATCH, _PIXELS_PER_BATCH // layout.size**2)
    with tuned_for_repetition(encoder._device):
        while batch := list(islice(images, batch_size)):
            yield np.stack(batch)


def embed_batch(encoder: "Encoder", pixels: Pixels, layer: Layer = "backbone") -> Embeddings:
    """Embed in float32 and evaluation mode, so that batching changes nothing."""
    was_training = encoder.training
    try:
        with torch.no_grad():
            images = encoder._scaling.to_unit(torch.from_numpy(pixels))
            return encoder.eval()(images, layer).float().cpu().numpy()
    finally:
        encoder.train(was_training)
