"""The processes that torchrun started together. A process on its own has a world size of 1."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from neural_harmonics.errors import HarmonicsError

if TYPE_CHECKING:
    from torch import Tensor

Result = TypeVar("Result")


@dataclass(frozen=True)
class Distributed:
    """Only the main process logs and writes files, so the machines need not share a disk.

    This class talks to no other process, and needs no torch. `torchrun` has the one that does.
    """

    rank: int = 0
    world_size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def device(self, name: str) -> str:
        """Name the device that this process should take, if `name` was asked for."""
        return name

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
        return value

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
        return list(values)

    def all_gather(self, tensor: "Tensor") -> "Tensor":
        """Stack every process's `tensor`. Gradients flow back to each, summed."""
        return tensor[None]


SINGLE_PROCESS = Distributed()


@contextmanager
def process_group() -> Iterator[Distributed]:
    """Join the other processes, if there are any."""
    if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield SINGLE_PROCESS
        return
    from neural_harmonics.torchrun import joined

    with joined() as distributed:
        yield distributed
