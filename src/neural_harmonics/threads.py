"""Sharing blocks of NumPy work among the threads that BLAS would use.

BLAS gains little from threads on small products, and none on the work between them.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from os import cpu_count
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Block = TypeVar("Block")
Result = TypeVar("Result")


@contextmanager
def threaded_map(blocks: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Give a `map` for this many blocks. BLAS has one thread meanwhile, so an inner map has too."""
    threads = max((each["num_threads"] for each in _blas().info()), default=cpu_count() or 1)
    with one_thread(), ThreadPoolExecutor(threads) as pool:
        yield pool.map if min(threads, blocks) > 1 else map


def in_threads(function: Callable[[Block], Result], blocks: Sequence[Block]) -> list[Result]:
    with threaded_map(len(blocks)) as run:
        return list(run(function, blocks))


def one_thread() -> AbstractContextManager[object]:
    """Keep BLAS to one thread. On short steps its threads only wait for each other."""
    return _blas().limit(limits=1)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
