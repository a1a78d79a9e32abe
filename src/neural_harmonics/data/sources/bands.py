"""Images that are stored as one file for each band."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
from PIL import Image

from neural_harmonics.data.formats.common import (
    OpenedImages,
    Pixels,
    ReadOptions,
    UnreadableError,
    Wanted,
    Window,
)
from neural_harmonics.data.formats.opening import Indirect, RawImage, opened
from neural_harmonics.data.sources.listing import stem_of
from neural_harmonics.errors import HarmonicsError, abbreviate

_USUAL_BAND = re.compile(
    r"([_.-])(red|green|blue|yellow|nir|dapi|gfp|rfp|fitc|v[vh]|(?:w|c|ch|b|band)\d+a?)$", re.I
)
_SEPARATORS = "_-. "
_NAMES_SAMPLED = 10_000


@dataclass(frozen=True, slots=True)
class JoinedBands(Indirect):
    """One image, from a file for each band. Coarse bands, such as Sentinel-2's, are enlarged."""

    parts: Sequence[RawImage]
    missing: Sequence[str]

    @contextmanager
    def opened(self, reading: ReadOptions, wanted: Wanted) -> Iterator[OpenedImages]:
        if self.missing:
            raise UnreadableError(f"it has no file for these bands: {abbreviate(self.missing)}")
        with ExitStack() as files:
            each = Wanted(in_windows=wanted.in_windows)
            bands = [files.enter_context(opened(part, reading, each)) for part in self.parts]
            headers = [header for band in bands for header, n in band.headers for _ in range(n)]
            if len(headers) > len(bands) or len({header.depth for header in headers}) > 1:
                raise UnreadableError("its bands differ in depth, or have several frames")
            largest = max(headers, key=lambda header: header.height * header.width)
            header = largest._replace(
                channels=sum(header.channels for header in headers),
                may_have_gaps=any(header.may_have_gaps for header in headers),
            )

            def frames() -> Iterator[Pixels]:
                planes = [next(band.frames) for band in bands]
                shape = max(plane.shape[:2] for plane in planes)
                yield np.dstack([_enlarged(plane, *shape) for plane in planes])

            def crop(window: Window) -> Iterator[Pixels]:
                yield np.dstack([next(each(window)) for each in crops])

            crops = [
                b.crop
                for b, h in zip(bands, headers, strict=True)
                if b.crop and h[:2] == header[:2]
            ]
            can_crop = len(crops) == len(bands)
            yield bands[headers.index(largest)]._replace(
                headers=[(header, 1)], frames=frames(), crop=crop if can_crop else None
            )


def group_bands(names: Sequence[str], pattern: str) -> tuple[list[str], dict[str, dict[str, str]]]:
    """Return the bands in order and, for each image's id, the file of each band."""
    expression, images = re.compile(pattern), defaultdict[str, dict[str, str]](dict)
    for name in names:
        if matches := [match for match in expression.finditer(name) if match[0]]:
            band = matches[-1][expression.groups] or matches[-1][0]
            image_id = _without(name, matches)
            if (other := images[image_id].setdefault(band, name)) != name:
                raise HarmonicsError(
                    f"--band-pattern gives {other} and {name} the same band of one image. "
                    "Let it match only the band's name."
                )
    if not images:
        raise HarmonicsError(f"--band-pattern {pattern} matches no file, such as {names[0]}.")
    bands = {band for files in images.values() for band in files}
    listed = re.findall(r"[^\W_]+", pattern)

    def place(band: str) -> tuple[int, list[str]]:
        numbered = [part.zfill(9) if part.isdigit() else part for part in re.split(r"(\d+)", band)]
        return listed.index(band) if bands <= {*listed} else 0, numbered

    return sorted(bands, key=place), dict(sorted(images.items()))


def likely_pattern(names: Sequence[str]) -> str | None:
    """Propose a --band-pattern, if most of the names differ only in what looks like a band."""
    names, images = names[:_NAMES_SAMPLED], defaultdict[str, list[str]](list)
    for stem in map(stem_of, names):
        if match := _USUAL_BAND.search(stem):
            images[stem[: match.end(1)]].append(match[2])
    kinds = Counter((prefix[-1], *bands) for prefix, bands in images.items())
    for (separator, *bands), count in kinds.most_common(1):
        if len(bands) > 1 and 2 * count * len(bands) > len(names):
            order = ["red", "green", "blue", *map(str.lower, bands)]
            choices = "|".join(sorted(bands, key=lambda band: order.index(band.lower())))
            return rf"{separator.replace('.', '[.]')}({choices})\b"
    return None


def _without(name: str, matches: Sequence[re.Match[str]]) -> str:
    for match in reversed(matches):
        # A pattern may describe the whole name, with the band as its last group.
        is_whole = len(match[0]) >= len(stem_of(name.rpartition("/")[2])) and match.re.groups
        start, end = match.span(match.re.groups if is_whole else 0)
        before, after = name[:start].rstrip(_SEPARATORS), name[end:]
        name = before + (after if before[-1:] not in ("", "/") else after.lstrip("_- /"))
    return name


def _enlarged(pixels: Pixels, height: int, width: int) -> Pixels:
    if pixels.shape[:2] == (height, width):
        return pixels
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(pixels, 2, 0))
    large = np.dstack(
        [np.asarray(p.resize((width, height), Image.Resampling.BILINEAR)) for p in planes]
    )
    return (large if pixels.dtype.kind == "f" else large.round()).astype(pixels.dtype)
