"""A step as one CUDA graph. Launching its kernels one by one takes longer than running them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor

from neural_harmonics.losses.terms import Terms

# Compiling, choosing kernels and making the optimizers' state must all happen before recording.
_WARM_UP_CALLS = 3


class CaptureError(RuntimeError):
    """The step cannot be recorded. None of its kernels has run."""


class CudaGraphStep:
    """Calls `update` as usual a few times, then records its kernels and only replays them.

    Whatever else changes between calls must be in tensors that are changed in place. Views of a
    new shape start a new recording.
    """

    _graph: torch.cuda.CUDAGraph | None
    _terms: Terms

    def __init__(self, update: Callable[[list[Tensor]], Terms], device: torch.device) -> None:
        self._update, self._stream = update, torch.cuda.Stream(device)
        self._start_over([])

    def __call__(self, views: list[Tensor]) -> Terms:
        if [group.shape for group in views] != [group.shape for group in self._views]:
            self._start_over([torch.empty_like(group) for group in views])
        for recorded, group in zip(self._views, views, strict=True):
            recorded.copy_(group)
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            with self.own_stream():
                self._terms = self._update(self._views)
        else:
            self._graph = self._graph or self._record()
            self._graph.replay()
        return {name: value.clone() for name, value in self._terms.items()}

    def _start_over(self, views: list[Tensor]) -> None:
        self._views, self._calls = views, 0
        self._terms = {}
        self._graph = None

    @contextmanager
    def own_stream(self) -> Iterator[None]:
        """Autograd remembers streams, so every call before the recording uses the same one."""
        usual = torch.cuda.current_stream()
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            yield
        usual.wait_stream(self._stream)

    def _record(self) -> torch.cuda.CUDAGraph:
        graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
        try:
            # After a failure, torch does not go back to the usual stream.
            with (
                self.own_stream(),
                torch.cuda.graph(
                    graph, pool=pool, stream=self._stream, capture_error_mode="thread_local"
                ),
            ):
                self._terms = self._update(self._views)
        except RuntimeError as error:
            self._end_failed_capture(pool)
            raise CaptureError(str(error.__context__ or error)) from error
        return graph

    def _end_failed_capture(self, pool: tuple[int, int]) -> None:
        """torch leaves its allocator and its random generator as if they were still recording."""
        with suppress(RuntimeError):  # Some failures do free the allocator.
            torch._C._cuda_endAllocateToPool(self._stream.device_index, pool)
        with torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
            torch.rand(1, device=self._stream.device)
