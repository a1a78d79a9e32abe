"""The training images: decoded once, then served as the batch of any step, on the device."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from neural_harmonics.array_types import slices
from neural_harmonics.data.cache import CachedImages, ImageCache
from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.scan import log_findings
from neural_harmonics.data.streaming import StreamedPixels
from neural_harmonics.distributed import SINGLE_PROCESS, Distributed
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.hardware import to_device
from neural_harmonics.logs import logger, timed

_ORDER_STREAM, _FAVOURED_STREAM = 0, 7
_SHARE_OF_FREE_MEMORY = 0.25
_BYTES_PER_UPLOAD = 2**28
# The main process calibrates alone, and the batch of many processes might not fit on its device.
LARGEST_ALONE = 1024


@timed("Preparing the images")
def decode_for_training(cache: ImageCache, spec: DecodeSpec) -> CachedImages:
    images = cache.decode_on_one_scale(spec)
    log_findings(cache.source, images.index)
    if len(images.pixels) < 2:
        raise HarmonicsError(
            f"{cache.source.name} has one usable image, and training needs at least 2."
        )
    if transparent := cache.scan_headers(spec.reading).count(lambda header: header.flattened)[True]:
        logger.info(
            f"{transparent:,} images have alpha, and are laid on white. --alpha band keeps it."
        )
    if ranges := images.spec.ranges:
        spans = ", ".join(
            f"{depth} from {low:g} to {high:g}" for depth, (low, high) in ranges.items()
        )
        logger.warning(f"The images mix depths, so each is scaled by its own range: {spans}.")
    return images


class BatchLoader:
    """Shuffled batches whose order is a function of the seed and the epoch.

    The images that do not fill a last batch sit that epoch out.

    Attributes:
        favoured: Rows that fill half of each step's batch, if they are fewer than half of all.
    """

    def __init__(
        self,
        pixels: Pixels | StreamedPixels,
        batch_size: int,
        seed: int,
        device: torch.device,
        distributed: Distributed = SINGLE_PROCESS,
    ) -> None:
        self.pixels, self.batch_size, self.seed, self.device = pixels, batch_size, seed, device
        self.steps_per_epoch = len(pixels) // batch_size
        self._epoch, self._shard = -1, distributed.shard(batch_size)
        self._resident = self._upload() if _fits_on_gpu(pixels, device) else None
        self._reader = ThreadPoolExecutor(1)
        self._ahead: dict[int, Future[Pixels]] = {}
        self.favoured: NDArray[np.intp] = np.empty(0, np.intp)

    def batch(self, step: int) -> Tensor:
        """Return this process's shard of the step's stored pixels (B, H, W, C)."""
        if self._resident is not None:
            return self._resident[to_device(torch.from_numpy(self.rows(step)), self.device)]
        # The next batch comes off the disk while this one trains.
        wanted = self._ahead.get(step) or self._read(self.rows(step))
        self._ahead = {step + 1: self._read(self.rows(step + 1))}
        return to_device(torch.from_numpy(wanted.result()), self.device)

    def rows(self, step: int) -> NDArray[np.intp]:
        """Return the rows of the images that this process gets in a step."""
        rows, favoured = self._shuffled(step), self.favoured
        if 0 < len(favoured) < len(self.pixels) / 2:
            rng = np.random.default_rng([self.seed, _FAVOURED_STREAM, step])
            drawn = rng.choice(favoured, min(len(rows) // 2, len(favoured)), replace=False)
            rows = np.concatenate([drawn, rows[~np.isin(rows, drawn)]])[: len(rows)]
        return rows[self._shard]

    def whole_batch(self, step: int) -> Tensor:
        """Return the step's pixels on the CPU, unsharded, for the main process to use alone."""
        return self.read(self._shuffled(step)[:LARGEST_ALONE])

    def read(self, rows: NDArray[np.intp]) -> Tensor:
        return torch.from_numpy(self._read(rows).result())

    def _read(self, rows: NDArray[np.intp]) -> Future[Pixels]:
        return self._reader.submit(self.pixels.__getitem__, rows)

    def _shuffled(self, step: int) -> NDArray[np.intp]:
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            rng = np.random.default_rng([self.seed, _ORDER_STREAM, epoch])
            pixels, self._epoch = self.pixels, epoch
            if isinstance(pixels, StreamedPixels):
                self._order = pixels.shuffled(rng)
            else:
                self._order = rng.permutation(len(pixels))
        return self._order[position * self.batch_size :][: self.batch_size]

    def _upload(self) -> Tensor:
        dtype = torch.tensor(self.pixels[:1]).dtype
        resident = torch.empty(self.pixels.shape, dtype=dtype, device=self.device)
        for rows in slices(len(resident), max(1, _BYTES_PER_UPLOAD // self.pixels[:1].nbytes)):
            resident[rows] = torch.tensor(self.pixels[rows])
        return resident


def _fits_on_gpu(pixels: Pixels | StreamedPixels, device: torch.device) -> bool:
    if device.type != "cuda" or isinstance(pixels, StreamedPixels):
        return False
    return pixels.nbytes <= _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]
