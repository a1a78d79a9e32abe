"""The one path from images to features: decode, batch, run the encoder, check the scale."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import torch

from neural_harmonics.array_types import Features
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.scan import log_findings, scan_pixels
from neural_harmonics.data.sources.base import Source, Subset
from neural_harmonics.distributed import Distributed
from neural_harmonics.errors import HarmonicsError, require, unknown
from neural_harmonics.hardware import tuned_for_throughput
from neural_harmonics.logs import timed
from neural_harmonics.options import convert

if TYPE_CHECKING:
    from neural_harmonics.models.encoder import Encoder

Layer = Literal["backbone", "projector", "harmonics"]
# From a batch of stored pixels (N, H, W, C) to a row for each image.
BatchFunction = Callable[[Pixels], Features]

_PIXELS_PER_BATCH = 256 * 32 * 32
_SMALLEST_BATCH = 32
_BYTES_PER_MESSAGE = 2**24


@dataclass(frozen=True)
class Extraction:
    """The features of a source's usable images. `index` says which images those are."""

    source: Source
    index: ImageIndex
    features: Features
    baselines: dict[str, Features] = field(default_factory=dict)

    @property
    def ids(self) -> Sequence[str]:
        return self.index.ids(self.source)


class FeatureExtractor:
    """An encoder, the layer that is wanted of it, and how files are to be read for it.

    `reading` holds any read options that replace those stored with the encoder.
    """

    def __init__(
        self, encoder: "Encoder", layer: Layer = "backbone", dims: int | None = None, **reading: Any
    ) -> None:
        if layer not in get_args(Layer):
            raise unknown("layer", layer, get_args(Layer))
        if dims is not None:
            dims, stored = convert("dims", dims, int), len(encoder.eigenvalues)
            require(layer == "harmonics", "layer", layer, "harmonics when dims is given")
            require(
                1 <= dims <= stored, "dims", dims, f"from 1 to the {stored} harmonics of this run"
            )
        self.encoder, self.layer, self.dims = encoder, layer, dims
        self.spec = encoder.preprocessing.decode_spec(**reading)

    def extract(
        self,
        source: Source,
        baselines: Mapping[str, BatchFunction] | None = None,
        *,
        must_line_up: bool = False,
    ) -> Extraction:
        """Hold the features in memory. Each of `baselines` is applied to the same batches.

        Unusable files are skipped with a warning, unless the rows `must_line_up` with the source.
        """
        functions, index = [self.embed_batch, *(baselines or {}).values()], ImageIndex()
        parts = [[f(pixels) for f in functions] for pixels in self._batches(source, index)]
        self.check(source, index, must_line_up)
        features, *others = (np.concatenate(column) for column in zip(*parts, strict=True))
        return Extraction(source, index, features, dict(zip(baselines or (), others, strict=True)))

    def extract_to_disk(self, source: Source, folder: Path, distributed: Distributed) -> Extraction:
        """Write the features to a nameless file in `folder` as they come, and map them from it.

        Each process embeds one shard of the source. Only the main process's array has any rows.
        """
        rows, own = range(len(source.ids))[distributed.shard(len(source.ids))], ImageIndex()
        shard = source if distributed.world_size == 1 else Subset.of_rows(source, rows)
        features, index = np.empty((0, 0), np.float32), ImageIndex()
        with tempfile.TemporaryFile(dir=folder if distributed.is_main else None) as file:
            for pixels in self._batches(shard, own):
                file.write(self.embed_batch(pixels).tobytes())
            for rank in range(distributed.world_size):
                index.extend(*distributed.broadcast(rank, (own, rows.start)))
                if rank:
                    _append_to_main(file, rank, distributed)
            self.check(source, index)
            if distributed.is_main:
                file.flush()
                # Copy-on-write, so that the caller may change the array.
                features = np.asarray(np.memmap(file, np.float32, "c")).reshape(len(index.rows), -1)
        return Extraction(source, index, features)

    @torch.no_grad()
    def embed_batch(self, pixels: Pixels) -> Features:
        """Embed in float32 and evaluation mode, so that batching changes nothing."""
        encoder, was_training = self.encoder, self.encoder.training
        try:
            outputs = encoder.eval()(encoder.to_unit(torch.from_numpy(pixels)), self.layer)
        finally:
            encoder.train(was_training)
        return np.ascontiguousarray(outputs[:, : self.dims].float().cpu().numpy())

    def check(self, source: Source, index: ImageIndex, must_line_up: bool = False) -> None:
        """Refuse decoded images that do not suit the encoder, and warn of what was done to them."""
        self.encoder.preprocessing.require_scale(index.ranges, source.name)
        if not must_line_up:
            log_findings(source, index)
        elif index.skipped:
            row, reason = index.skipped[0]
            raise HarmonicsError(f"Cannot use image {source.ids[row]}: {reason}.")
        elif not index.lines_up_with(source):
            raise HarmonicsError(
                "Some of the files hold several images, so rows would not line up with files. "
                "Embed each alone, or use neural_harmonics.embed, which writes ids."
            )

    def _batches(self, source: Source, index: ImageIndex) -> Iterator[Pixels]:
        images = scan_pixels(source, self.spec, index, "Embedding")
        batch_size = max(_SMALLEST_BATCH, _PIXELS_PER_BATCH // self.spec.size**2)
        with timed(f"Embedding {source.name}"), tuned_for_throughput(self.encoder.device):
            while batch := list(islice(images, batch_size)):
                yield np.stack(batch)


def _append_to_main(file: IO[bytes], sender: int, distributed: Distributed) -> None:
    is_sender = distributed.rank == sender
    if is_sender:
        file.seek(0)
    while part := distributed.broadcast(
        sender, file.read(_BYTES_PER_MESSAGE) if is_sender else b""
    ):
        if distributed.is_main:
            file.write(part)
