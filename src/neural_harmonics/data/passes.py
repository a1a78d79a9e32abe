"""Passes over a whole source, on several threads: one for its headers and one for its pixels."""

import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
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
from neural_harmonics.data.formats.common import Header, Pixels, Reading, UnreadableError
from neural_harmonics.data.formats.opening import Stored
from neural_harmonics.data.source import Source
from neural_harmonics.data.tally import Tally
from neural_harmonics.errors import HarmonicsError

Result = TypeVar("Result")

THREADS = min(32, os.cpu_count() or 1)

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
            tally.add(row, picture)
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
    _report_odd_scales(source, tally)


def _report_odd_scales(source: Source, tally: Tally) -> None:
    peaks, depths = np.asarray(tally.peaks), np.asarray(tally.depths)
    for depth in np.unique(depths[peaks > 0]):
        images = np.flatnonzero((depths == depth) & (peaks > 0))
        typical = np.quantile(peaks[images], 0.5, method="higher")
        ratios = peaks[images] / typical
        if len(odd := images[(ratios <= _TOO_FAINT) | (ratios >= _TOO_BRIGHT)]):
            image = odd[peaks[odd].argmax()]
            say(
                f"{len(odd):,} images may be on another scale: {source.ids[tally.rows[image]]} "
                f"reaches {peaks[image]:g}, and a typical image {typical:g}. All are scaled "
                "alike, so check those files."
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

    images = source.images()
    tasks: deque[Future[list[Result | UnreadableError]]] = deque()
    with ThreadPoolExecutor(THREADS) as pool, counting_bar() as bar:
        counter = bar.add_task(activity, total=len(source.ids))
        while (part := list(islice(images, _FILES_PER_TASK))) or tasks:
            if part:
                tasks.append(pool.submit(list, map(attempt, part)))
            if not part or len(tasks) > 2 * THREADS:
                results = tasks.popleft().result()
                bar.advance(counter, len(results))
                yield from results
