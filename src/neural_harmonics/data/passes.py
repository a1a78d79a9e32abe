"""Passes over a whole source, on several threads: one for its headers and one for its pixels."""

import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TypeVar

import numpy as np

from neural_harmonics.console import counting_bar, say
from neural_harmonics.data.decoding import (
    Layout,
    MisfitError,
    are_compatible,
    decode,
    read_headers,
)
from neural_harmonics.data.formats.common import EIGHT_BIT, Header, Pixels, Reading, UnreadableError
from neural_harmonics.data.formats.opening import Stored
from neural_harmonics.data.source import Source
from neural_harmonics.errors import HarmonicsError

Result = TypeVar("Result")

# More unusable files than both of these suggest a fault in the set, not in a few files.
_TOLERATED_COUNT = 5
_TOLERATED_SHARE = 0.1
_MOST_NAMED = 20
# An image whose largest value is this far from the typical one's is probably on another scale.
_TOO_BRIGHT, _TOO_FAINT = 10, 1 / 50
_FILES_PER_TASK = 32

# Their warnings do not name the file, and would print when the program has set up no logging.
for _library in ("imagecodecs", "tifffile"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Survey:
    """How many images have each header, and why each other row's header cannot be read."""

    headers: list[tuple[Header, int]]
    unreadable: list[tuple[int, str]]

    def count(self, key: Callable[[Header], Result]) -> Counter[Result]:
        counts: Counter[Result] = Counter()
        for header, images in self.headers:
            counts[key(header)] += images
        return counts

    @property
    def channels(self) -> int:
        """The channel count that the most images can share."""
        counts = self.count(lambda header: header.channels)
        sharing = {c: sum(n for d, n in counts.items() if are_compatible(c, d)) for c in counts}
        return max(sorted(sharing, reverse=True), key=sharing.__getitem__, default=1)

    @property
    def side(self) -> int:
        """The median of the images' shorter sides."""
        sides = self.count(lambda header: min(header.height, header.width))
        return int(np.quantile([*sides], 0.5, weights=[*sides.values()], method="inverted_cdf"))


@dataclass
class Tally:
    """What a pass over the pixels found. A file of several images gives its row several times."""

    rows: list[int] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    # For each depth beyond 8 bits, the largest value of each image that is not blank, and its row.
    peaks: dict[str, list[tuple[float, int]]] = field(default_factory=dict)
    converted: int = 0
    missing_values: int = 0
    images_with_gaps: int = 0
    unreadable: list[tuple[int, str]] = field(default_factory=list)
    misfits: list[tuple[int, str]] = field(default_factory=list)

    @property
    def skipped(self) -> list[tuple[int, str]]:
        return sorted(self.unreadable + self.misfits)

    def follows(self, source: Source) -> bool:
        """Whether the images need no ids: there is one for each row, or all are from one file."""
        return len(source.ids) == 1 or self.rows == list(range(len(source.ids)))

    def ids(self, source: Source) -> list[str]:
        """An id for each image: its file's, with #0, #1, … where the file holds several."""
        return [
            source.ids[row] + (f"#{frame}" if count > 1 else "")
            for row, count in Counter(self.rows).items()
            for frame in range(count)
        ]


def survey(source: Source, reading: Reading) -> Survey:
    counts: Counter[Header] = Counter()
    unreadable = []
    results = _read_each(source, partial(read_headers, reading=reading), "Reading headers")
    for row, result in enumerate(results):
        if isinstance(result, UnreadableError):
            unreadable.append((row, str(result)))
        else:
            for header, images in result:
                counts[header] += images
    return Survey(list(counts.items()), unreadable)


def decode_all(source: Source, layout: Layout, tally: Tally, activity: str) -> Iterator[Pixels]:
    """Yield every usable image in order, and keep `tally` up to date."""
    for row, result in enumerate(_read_each(source, partial(decode, layout=layout), activity)):
        if isinstance(result, UnreadableError):
            skipped = tally.misfits if isinstance(result, MisfitError) else tally.unreadable
            skipped.append((row, str(result)))
            continue
        for picture in result:
            tally.rows.append(row)
            tally.digests.append(picture.digest)
            known = (*tally.ranges.get(picture.depth, ()), *picture.extremes)
            tally.ranges[picture.depth] = min(known), max(known)
            if picture.depth != EIGHT_BIT and (peak := max(map(abs, picture.extremes))):
                tally.peaks.setdefault(picture.depth, []).append((peak, row))
            tally.converted += picture.is_converted
            tally.missing_values += picture.missing
            tally.images_with_gaps += picture.missing > 0
            yield picture.pixels


def require_few_skipped(source: Source, skipped: list[tuple[int, str]]) -> None:
    total = len(source.ids)
    if len(skipped) == total or len(skipped) > max(_TOLERATED_COUNT, _TOLERATED_SHARE * total):
        row, reason = skipped[0]
        raise HarmonicsError(
            f"Cannot use {source.ids[row]}: {reason}.\n"
            f"In all, {len(skipped):,} of the {total:,} images in {source.name} cannot be used, "
            f"and at most {_TOLERATED_SHARE:.0%} are skipped."
        )


def report(source: Source, tally: Tally) -> None:
    """Say what was skipped or filled in, or refuse the source if too much was skipped."""
    require_few_skipped(source, skipped := tally.skipped)
    if skipped:
        say(f"Skipped {len(skipped):,} of the {len(source.ids):,} images in {source.name}:")
        for row, reason in skipped[:_MOST_NAMED]:
            say(f"  {source.ids[row]}: {reason}")
        if len(skipped) > _MOST_NAMED:
            say("  and others, which `harmonics inspect --json` lists.")
    if tally.missing_values:
        say(
            f"{tally.missing_values:,} values in {tally.images_with_gaps:,} images are no data. "
            "Each takes its band's mean."
        )
    if tally.converted:
        say(f"{tally.converted:,} images are converted between grey and RGB, to suit the encoder.")
    for peaks in tally.peaks.values():
        typical = sorted(peaks)[len(peaks) // 2][0]
        if odd := [pair for pair in peaks if not _TOO_FAINT < pair[0] / typical < _TOO_BRIGHT]:
            peak, row = max(odd)
            say(
                f"{len(odd):,} images may be on another scale: {source.ids[row]} reaches {peak:g}, "
                f"and a typical image {typical:g}. All are scaled alike, so check those files."
            )


def _read_each(
    source: Source, read: Callable[[Stored], Result], activity: str
) -> Iterator[Result | UnreadableError]:
    """Apply `read` to every row in order, with only a few tasks' worth in memory."""

    def attempt(stored: Stored) -> Result | UnreadableError:
        try:
            return read(stored)
        except UnreadableError as error:
            return type(error)(str(error))  # A bare copy: the traceback holds the pixels.

    threads = min(32, os.cpu_count() or 1)
    images = source.images()
    tasks: deque[Future[list[Result | UnreadableError]]] = deque()
    with ThreadPoolExecutor(threads) as pool, counting_bar() as bar:
        counter = bar.add_task(activity, total=len(source.ids))
        while (part := list(islice(images, _FILES_PER_TASK))) or tasks:
            if part:
                tasks.append(pool.submit(list, map(attempt, part)))
            if not part or len(tasks) > 2 * threads:
                results = tasks.popleft().result()
                bar.advance(counter, len(results))
                yield from results
