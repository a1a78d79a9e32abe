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

from neural_harmonics.data.decoding import (
    DecodeSpec,
    MisfitError,
    are_compatible,
    decode,
    read_headers,
)
from neural_harmonics.data.formats.common import (
    Header,
    NoImageError,
    Pixels,
    ReadOptions,
    UnreadableError,
)
from neural_harmonics.data.formats.opening import RawImage
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.sources.base import TOLERATED_SHARE, Source, Subset, is_too_many
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.logs import logger, progress_bar

Result = TypeVar("Result")

THREADS = min(32, os.cpu_count() or 1)

_MOST_NAMED = 20
# An image whose largest value is this far from the typical one's is probably on another scale.
_TOO_BRIGHT, _TOO_FAINT = 10, 1 / 50
_FILES_PER_TASK = 32

# Their warnings do not name the file, and would print when the program has set up no logging.
for _library in ("imagecodecs", "tifffile"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


@dataclass(frozen=True)
class HeaderStats:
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


def scan_headers(source: Source, reading: ReadOptions) -> HeaderStats:
    counts: Counter[Header] = Counter()
    unreadable = []
    results = read_each(source, partial(read_headers, reading=reading), "Reading headers")
    for row, result in enumerate(results):
        if isinstance(result, NoImageError):
            continue
        if isinstance(result, UnreadableError):
            unreadable.append((row, str(result)))
        else:
            for header, images in result:
                counts[header] += images
    return HeaderStats(list(counts.items()), unreadable)


def scan_pixels(
    source: Source, spec: DecodeSpec, index: ImageIndex, activity: str
) -> Iterator[Pixels]:
    """Yield every usable image in order, and keep `index` up to date."""
    for row, result in enumerate(read_each(source, partial(decode, spec=spec), activity)):
        if isinstance(result, NoImageError):
            index.passed_over[str(result)] = index.passed_over.get(str(result), 0) + 1
        elif isinstance(result, UnreadableError):
            skipped = index.misfits if isinstance(result, MisfitError) else index.unreadable
            skipped.append((row, str(result)))
        else:
            for image in result:
                index.add(row, image)
                yield image.pixels


def still_fail(
    source: Source, failed: list[tuple[int, str]], read: Callable[[RawImage], object]
) -> bool:
    """Whether these rows fail again. The first failure may have been a shortage of memory."""
    if not failed:
        return True
    again = Subset.of_rows(source, (row for row, _ in failed))
    return all(isinstance(result, UnreadableError) for result in read_each(again, read, "Checking"))


def require_few_skipped(source: Source, skipped: list[tuple[int, str]]) -> None:
    total = len(source.ids)
    if is_too_many(len(skipped), total):
        row, reason = skipped[0]
        raise HarmonicsError(
            f"Cannot use {source.ids[row]}: {reason}.\n"
            f"In all, {len(skipped):,} of the {total:,} images in {source.name} cannot be used, "
            f"and at most {TOLERATED_SHARE:.0%} are skipped."
        )


def log_findings(source: Source, index: ImageIndex) -> None:
    """Say what was skipped or filled in, or refuse the source if too much was skipped."""
    require_few_skipped(source, skipped := index.skipped)
    if not index.rows:
        raise HarmonicsError(f"{source.name} gives no image. {' '.join(index.remarks())}")
    for remark in index.remarks():
        logger.warning(remark)
    if skipped:
        logger.warning(
            f"Skipped {len(skipped):,} of the {len(source.ids):,} images in {source.name}:"
        )
        for row, reason in skipped[:_MOST_NAMED]:
            logger.warning(f"  {source.ids[row]}: {reason}")
        if len(skipped) > _MOST_NAMED:
            logger.warning("  and others, which `harmonics inspect --json` lists.")
    if index.missing_values:
        logger.warning(
            f"{index.missing_values:,} values in {index.images_with_gaps:,} images are no data. "
            "Each takes its band's mean."
        )
    if index.converted:
        images = f"{index.converted:,} images are" if index.converted > 1 else "1 image is"
        logger.warning(f"{images} converted between grey and RGB, to suit the encoder.")
    _report_odd_scales(source, index)


def _report_odd_scales(source: Source, index: ImageIndex) -> None:
    peaks, depths = np.asarray(index.peaks), np.asarray(index.depths)
    for depth in np.unique(depths[peaks > 0]):
        images = np.flatnonzero((depths == depth) & (peaks > 0))
        typical = np.quantile(peaks[images], 0.5, method="higher")
        ratios = peaks[images] / typical
        if len(odd := images[(ratios <= _TOO_FAINT) | (ratios >= _TOO_BRIGHT)]):
            image = odd[peaks[odd].argmax()]
            logger.warning(
                f"{len(odd):,} images may be on another scale: {source.ids[index.rows[image]]} "
                f"reaches {peaks[image]:g}, and a typical image {typical:g}. All are scaled "
                "alike, so check those files."
            )


def read_each(
    source: Source, read: Callable[[RawImage], Result], activity: str
) -> Iterator[Result | UnreadableError]:
    """Apply `read` to every row in order, with only a few tasks' worth in memory."""

    def attempt(stored: RawImage) -> Result | UnreadableError:
        try:
            return read(stored)
        except UnreadableError as error:
            return type(error)(str(error))  # A bare copy: the traceback holds the pixels.

    images = source.images()
    tasks: deque[Future[list[Result | UnreadableError]]] = deque()
    with ThreadPoolExecutor(THREADS) as pool, progress_bar() as bar:
        counter = bar.add_task(activity, total=len(source.ids))
        while (part := list(islice(images, _FILES_PER_TASK))) or tasks:
            if part:
                tasks.append(pool.submit(list, map(attempt, part)))
            if not part or len(tasks) > 2 * THREADS:
                results = tasks.popleft().result()
                bar.advance(counter, len(results))
                yield from results
