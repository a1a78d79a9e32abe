"""Passes over a whole source, on several threads: its headers, and its pixels."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from statistics import median_low
from typing import TypeVar

from neural_harmonics.console import counting_bar, say
from neural_harmonics.data.decoding import Header, UnreadableError, read_header
from neural_harmonics.data.source import Source, Stored
from neural_harmonics.errors import HarmonicsError

Result = TypeVar("Result")

# More unreadable images than both of these suggest a fault in the set, not in a few files.
_TOLERATED_COUNT = 5
_TOLERATED_SHARE = 0.1
_IMAGES_PER_TASK = 32


@dataclass(frozen=True)
class Survey:
    """What the headers of a source say: the median side, the most channels, and the depth."""

    side: int
    channels: int
    eight_bit: bool


def read_each(
    source: Source, read: Callable[[Stored], Result], description: str
) -> Iterator[Result | UnreadableError]:
    """Apply `read` to every image in order, with only a few tasks' worth in memory."""

    def attempt(stored: Stored) -> Result | UnreadableError:
        try:
            return read(stored)
        except UnreadableError as error:
            return UnreadableError(str(error))  # A bare copy: the traceback holds the pixels.

    threads = min(32, os.cpu_count() or 1)
    images = source.images()
    tasks: deque[Future[list[Result | UnreadableError]]] = deque()
    with ThreadPoolExecutor(threads) as pool, counting_bar() as bar:
        counter = bar.add_task(description, total=len(source.ids))
        while (part := list(islice(images, _IMAGES_PER_TASK))) or tasks:
            if part:
                tasks.append(pool.submit(list, map(attempt, part)))
            if not part or len(tasks) > 2 * threads:
                results = tasks.popleft().result()
                bar.advance(counter, len(results))
                yield from results


def survey(source: Source) -> Survey:
    results = list(read_each(source, read_header, "Reading headers"))
    headers = {row: result for row, result in enumerate(results) if isinstance(result, Header)}
    if not headers:
        report_unreadable(source, {row: str(error) for row, error in enumerate(results)})
    example_of_depth = {header.eight_bit: source.ids[row] for row, header in headers.items()}
    if len(example_of_depth) > 1:
        raise HarmonicsError(
            f"{source.name} mixes 8-bit images ({example_of_depth[True]}) with deeper ones "
            f"({example_of_depth[False]}), so their values share no scale. Convert one kind."
        )
    return Survey(
        side=median_low(min(header.height, header.width) for header in headers.values()),
        channels=max(header.channels for header in headers.values()),
        eight_bit=True in example_of_depth,
    )


def report_unreadable(source: Source, reasons: Mapping[int, str]) -> None:
    """Name the images that were skipped, or refuse the source if they are too many."""
    total = len(source.ids)
    lines = [f"{source.ids[row]}: {reason}" for row, reason in reasons.items()]
    if len(lines) == total or len(lines) > max(_TOLERATED_COUNT, _TOLERATED_SHARE * total):
        raise HarmonicsError(
            f"{len(lines):,} of the {total:,} images in {source.name} cannot be read, which is "
            f"over the limit of {_TOLERATED_SHARE:.0%}. Mend or remove them.\n"
            f"The first is {lines[0]}."
        )
    if lines:
        say(f"Skipped {len(lines):,} of the {total:,} images in {source.name}:")
        say("\n".join(f"  {line}" for line in lines))
