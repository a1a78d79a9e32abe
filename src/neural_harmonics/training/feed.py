"""The batch for any step, on the device."""

import numpy as np
import torch
from torch import Tensor

from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.hardware import send

_ORDER_STREAM = 0
_SHARE_OF_FREE_MEMORY = 0.25
_BYTES_PER_UPLOAD = 2**28


class Feed:
    """Shuffled batches whose order is a function of the seed and the epoch.

    The images that do not fill a last batch sit that epoch out.
    """

    def __init__(self, pixels: Pixels, batch_size: int, seed: int, device: torch.device) -> None:
        self.pixels, self.batch_size, self.seed, self.device = pixels, batch_size, seed, device
        self.steps_per_epoch = len(pixels) // batch_size
        self._epoch = -1
        self._resident = self._upload() if _fits_on_gpu(pixels, device) else None

    def batch(self, step: int) -> Tensor:
        """Stored pixels (B, H, W, C)."""
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            rng = np.random.default_rng([self.seed, _ORDER_STREAM, epoch])
            self._epoch, self._order = epoch, rng.permutation(len(self.pixels))
        rows = self._order[position * self.batch_size :][: self.batch_size]
        if self._resident is None:
            return send(torch.from_numpy(self.pixels[rows]), self.device)
        return self._resident[send(torch.from_numpy(rows), self.device)]

    def _upload(self) -> Tensor:
        dtype = torch.tensor(self.pixels[:1]).dtype
        resident = torch.empty(self.pixels.shape, dtype=dtype, device=self.device)
        rows = max(1, _BYTES_PER_UPLOAD // self.pixels[0].nbytes)
        for start in range(0, len(resident), rows):
            resident[start : start + rows] = torch.tensor(self.pixels[start : start + rows])
        return resident


def _fits_on_gpu(pixels: Pixels, device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    return pixels.nbytes <= _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]
