"""The processes that torchrun started together. A process on its own has a world size of 1."""

import atexit
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.hardware import pick_device
from neural_harmonics.logs import silenced

Result = TypeVar("Result")

# A process that dies closes its connections, which the others see at once. These bound the wait
# for a machine that falls silent. Outside the steps, a peer may be decoding a large data set.
_WAIT_IN_A_STEP, _WAIT_OTHERWISE = timedelta(minutes=10), timedelta(days=2)


@dataclass(frozen=True)
class Distributed:
    """Only the main process logs and writes files, so the machines need not share a disk."""

    rank: int = 0
    world_size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def device(self, name: str) -> torch.device:
        device = pick_device(name)
        if self.world_size == 1 or device.type == "cpu":
            return device
        if device.index is not None and name != "auto":
            raise HarmonicsError(
                "Under torchrun each process takes its own GPU. Use --device cuda."
            )
        device = pick_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
        torch.cuda.set_device(device)
        return device

    def shard(self, count: int) -> slice:
        """Return this process's share of `count` things."""
        return slice(
            count * self.rank // self.world_size, count * (self.rank + 1) // self.world_size
        )

    def on_main(self, work: Callable[[], Result]) -> Result:
        """Run `work` on the main process, and give every process its result or its error."""
        if self.world_size == 1:
            return work()
        result, failure = None, None
        if self.is_main:
            try:
                result = work()
            except (HarmonicsError, OSError) as error:
                failure = error
        result, failure = self.broadcast(0, (result, failure))
        if failure:
            raise failure
        return result  # type: ignore[return-value]

    def broadcast(self, source: int, value: Result) -> Result:
        """Give every process the `value` of the one whose rank is `source`."""
        box = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(box, source, _group("gloo", _WAIT_OTHERWISE))
        return box[0]

    def require_same(self, facts: Mapping[str, Any]) -> None:
        expected = self.broadcast(0, facts)
        different = [name for name in facts if facts[name] != expected[name]]
        for rank in range(1, self.world_size):
            if names := self.broadcast(rank, different):
                raise HarmonicsError(
                    f"Processes 0 and {rank} differ in {', '.join(names)}. "
                    "Give every machine the same command and the same files."
                )

    def all_reduce_max(self, *values: float) -> list[float]:
        """Return the largest of each value among the processes. It does not wait for a GPU."""
        if self.world_size == 1:
            return list(values)
        numbers = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(numbers, dist.ReduceOp.MAX, _group("gloo", _WAIT_IN_A_STEP))
        return numbers.tolist()

    def all_gather(self, tensor: Tensor) -> Tensor:
        """Stack every process's `tensor`. Gradients flow back to each, summed."""
        return tensor[None] if self.world_size == 1 else _AllGather.apply(tensor)


SINGLE_PROCESS = Distributed()


@contextmanager
def process_group() -> Iterator[Distributed]:
    """Join the other processes, if there are any."""
    if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield SINGLE_PROCESS
        return
    try:
        if not dist.is_initialized():
            dist.init_process_group("gloo")
            atexit.register(dist.destroy_process_group)
        # Every process must make the groups in the same order.
        _group("gloo", _WAIT_OTHERWISE), _group("gloo", _WAIT_IN_A_STEP)
        distributed = Distributed(dist.get_rank(), dist.get_world_size())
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
