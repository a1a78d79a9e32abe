"""Talking to the other processes that torchrun started, through torch.distributed."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from neural_harmonics.distributed import Distributed, Result
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.hardware import pick_device
from neural_harmonics.logs import silenced

# A process that dies closes its connections, which the others see at once. These bound the wait
# for a machine that falls silent. Outside the steps, a peer may be decoding a large data set.
_WAIT_IN_A_STEP, _WAIT_OTHERWISE = timedelta(minutes=10), timedelta(days=2)


class _OneOfSeveral(Distributed):
    def device(self, name: str) -> str:
        device = pick_device(name)
        if device.type == "cpu":
            return str(device)
        if device.index is not None and name != "auto":
            raise HarmonicsError(
                "Under torchrun each process takes its own GPU. Use --device cuda."
            )
        device = pick_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
        torch.cuda.set_device(device)
        return str(device)

    def broadcast(self, source: int, value: Result) -> Result:
        box = [value]
        dist.broadcast_object_list(box, source, _group("gloo", _WAIT_OTHERWISE))
        return box[0]

    def all_reduce_max(self, *values: float) -> list[float]:
        numbers = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(numbers, dist.ReduceOp.MAX, _group("gloo", _WAIT_IN_A_STEP))
        return numbers.tolist()

    def all_gather(self, tensor: Tensor) -> Tensor:
        return _AllGather.apply(tensor)


@contextmanager
def joined() -> Iterator[Distributed]:
    try:
        if not dist.is_initialized():
            dist.init_process_group("gloo")
            atexit.register(dist.destroy_process_group)
        # Every process must make the groups in the same order.
        _group("gloo", _WAIT_OTHERWISE), _group("gloo", _WAIT_IN_A_STEP)
        distributed = _OneOfSeveral(dist.get_rank(), dist.get_world_size())
        with silenced(not distributed.is_main):
            yield distributed
    except RuntimeError as error:
        # gloo raises plain RuntimeErrors.
        if isinstance(error, dist.DistError) or "gloo" in str(error).lower():
            raise HarmonicsError(
                "Another process of this job has stopped or cannot be reached; its own log says "
                "why. Start the job again, with --resume if it was training."
            ) from error
        raise


def tensor_group(device: torch.device) -> Any:
    """The process group that carries tensors of this device."""
    return _group("nccl" if device.type == "cuda" else "gloo", _WAIT_IN_A_STEP)


@cache
def _group(backend: str, timeout: timedelta) -> Any:
    return dist.new_group(backend=backend, timeout=timeout)


class _AllGather(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, tensor: Tensor) -> Tensor:
        stacked = tensor.new_empty(dist.get_world_size(), *tensor.shape)
        dist.all_gather(list(stacked), tensor.contiguous(), tensor_group(tensor.device))
        return stacked

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        # Keeping only this process's own gradient would leave it too small by the world size,
        # once DistributedDataParallel has taken the mean.
        total = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=tensor_group(total.device))
        return total[dist.get_rank()]
