"""From a listing of files to sources of images: what is left out, and what the folders mean."""

import fnmatch
import importlib.util
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from neural_harmonics.data.formats.opening import RawImage
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.bands import JoinedBands, group_bands, likely_pattern
from neural_harmonics.data.sources.base import Source, StoredSource, Texts, is_too_many
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.data.sources.layout import Layout
from neural_harmonics.data.sources.listing import (
    EXTRA_SUFFIXES,
    FOREIGN_SUFFIXES,
    Listing,
    stem_of,
    suffix_of,
)
from neural_harmonics.data.sources.masks import find_masks
from neural_harmonics.data.sources.sidecars import Sidecars
from neural_harmonics.data.sources.splits import split_word
from neural_harmonics.errors import HarmonicsError, abbreviate, counted
from neural_harmonics.logs import logger

_TABLES = (".csv", ".tsv", ".xlsx", ".jsonl", ".json", ".txt")
_TABLE_WORDS = re.compile("label|annot|list|meta|coco|truth", re.IGNORECASE)
_MOST_TABLES_OFFERED = 8


@dataclass
class FileSource(StoredSource):
    """Images that have paths. `stored` and `path` take an id, and `labels_of` takes all."""

    stored: Callable[[str], RawImage]
    path: Callable[[str], Path]
    labels_of: Callable[[Sequence[str]], Texts] = lambda ids: [None] * len(ids)

    @classmethod
    def of_paths(cls, name: str, ids: Sequence[str], path: Callable[[str], Path]) -> "FileSource":
        return cls(name, ids, [*map(path, ids)], path, path)

    def images(self) -> Iterator[RawImage]:
        return map(self.stored, self.ids)

    def fetch(self, rows: Sequence[int]) -> list[RawImage]:
        return [self.stored(self.ids[row]) for row in rows]

    def written_labels(self) -> Texts:
        return self.labels_of(self.ids)


def open_listing(listing: Listing, names: Sequence[str], options: DataOptions) -> Contents:
    """Open the files in `names`, which are those not excluded. Some of them must be images."""
    images, root = _readable(listing, names), listing.root
    others = sorted(set(names) - set(images))
    left_out: dict[str, list[str]] = {}
    if not options.keep_masks and (
        masks := find_masks(listing, images, bool(options.band_pattern))
    ):
        left_out[f"masks ({{}}) such as {min(masks)}, which --keep-masks keeps"] = sorted(masks)
        images = [name for name in images if name not in masks]

    stored, parts, doubts = listing.stored, dict[str, dict[str, str]](), []
    bands: list[str] = []
    if options.band_pattern:
        bands, parts = group_bands(images, options.band_pattern)
        bands = [band.strip() for band in options.bands.split(",")] if options.bands else bands
        joined = {files[band] for files in parts.values() for band in bands if band in files}
        left_out["files that are not among the bands ({})"] = sorted(set(images) - joined)
        logger.info(f"Each image has these bands, in this order: {abbreviate(bands, 20)}.")
        images = list(parts)

        def stored(name: str) -> RawImage:
            files = [listing.stored(parts[name][band]) for band in bands if band in parts[name]]
            return JoinedBands(files, [band for band in bands if band not in parts[name]])

    elif pattern := likely_pattern(images):
        doubts.append(
            f'The files look like the bands of fewer images. --band-pattern "{pattern}" joins them.'
        )

    layout, by_split = Layout(map(listing.folder_of, images), options), defaultdict(list)
    for name in images:
        by_split[layout.split_of(listing.folder_of(name))].append(name)
    may_be_json = not layout.classes
    sidecars = Sidecars(listing, images, others, options.label_column, may_be_json)
    if options.label_column and not sidecars.files:
        raise HarmonicsError(
            f"--label-column is for a table, and {root} is none. Pass --labels too."
        )
    unused = sorted(set(others) - set(sidecars.files.values()))
    left_out = {f"other files ({by_file_type(unused)})": unused, **left_out}
    origin = sidecars.origin
    if not sidecars.files:
        origin = f"{_origin(listing, layout, others)} {origin}".strip()

    def of_folders(ids: Sequence[str]) -> Texts:
        return [layout.class_of(listing.folder_of(name)) for name in ids]

    labels_of, is_by_hand = (sidecars.labels, False) if sidecars.files else (of_folders, True)
    splits: dict[str, Source] = {}
    for split, ids in by_split.items():
        folder = layout.folder_of(split)
        place = root.joinpath(*folder) if folder else root
        name = str(place) if not split or (folder and place.is_dir()) else f"{root} ({split})"
        files = listing.files([name for i in ids for name in parts[i].values()] if parts else ids)
        splits[split] = FileSource(
            name, ids, files, stored, listing.path, labels_of, is_by_hand=is_by_hand
        )
    return Contents(str(root), splits, origin, left_out, [*doubts, *layout.doubts], bands=bands)


def excluded(names: Sequence[str], globs: str | list[str] | None) -> set[str]:
    """Return the names that the globs match. A glob may match a path or any run of its parts."""
    found: set[str] = set()
    for glob in [globs] if isinstance(globs, str) else globs or ():
        core = glob.replace("\\", "/").removeprefix("./").strip("/")
        forms = (core, f"{core}/*", f"*/{core}", f"*/{core}/*")
        matches = set(filter(re.compile("|".join(map(fnmatch.translate, forms))).match, names))
        if not matches and names:
            logger.warning(f"--exclude {glob} matches nothing. Paths are like {names[0]}.")
        found |= matches
    return found


def by_file_type(names: Sequence[str]) -> str:
    suffixes = Counter(map(suffix_of, names))
    return ", ".join(f"{n:,} {suffix or 'with no suffix'}" for suffix, n in suffixes.most_common(8))


def _readable(listing: Listing, names: Sequence[str]) -> list[str]:
    """Return the readable images. Refuse a set in which many have no readable copy."""
    images = listing.images(names)
    unusual = {*FOREIGN_SUFFIXES, *EXTRA_SUFFIXES}
    rare = [name for name in names if suffix_of(name) in unusual]
    if not rare:
        return images
    usual = [name for name in images if suffix_of(name) not in EXTRA_SUFFIXES]
    stems = set(map(stem_of, usual))
    rare = [name for name in rare if stem_of(name) not in stems]
    known = {end for end, (module, _) in EXTRA_SUFFIXES.items() if importlib.util.find_spec(module)}
    images = sorted(usual + [name for name in rare if suffix_of(name) in known])
    lost = [name for name in rare if suffix_of(name) not in known]
    if lost and is_too_many(len(lost), len(lost) + len(images)):
        extra = EXTRA_SUFFIXES.get(suffix_of(lost[0]))
        remedy = f"Run: pip install {extra[1]}" if extra else "Convert them to TIFF or PNG"
        raise HarmonicsError(
            f"{len(lost):,} of the {len(lost) + len(images):,} images in {listing.root} are of a "
            f"kind that cannot be read ({by_file_type(lost)}).\n"
            f'{remedy}, or pass --exclude "*{lost[0][len(stem_of(lost[0])) :]}".'
        )
    return images


def _origin(listing: Listing, layout: Layout, others: Sequence[str]) -> str:
    """Say which folders name classes, and where else the labels may be."""
    origin = "No folder names a class."
    if classes := layout.classes:
        origin = (
            f"The classes come from {counted(len(classes), 'folder name')}: {abbreviate(classes)}."
        )
    tables = [name for name in others if suffix_of(name) in _TABLES and _may_hold_labels(name)]
    if 0 < len(tables) <= _MOST_TABLES_OFFERED and listing.root.is_dir():
        first = min(
            tables, key=lambda name: (split_word(name) != "train", suffix_of(name) == ".txt")
        )
        offer = f" If {listing.root / first} holds the labels, pass it as --labels."
        origin += (
            " Its tables and lists are read only if --labels names them." if classes else offer
        )
    elif not classes:
        origin += " If the files' names do, pass --label-pattern."
    return origin


def _may_hold_labels(name: str) -> bool:
    """Whether a file may be a table of labels. Text and JSON files need a name that says so."""
    file = name.rpartition("/")[2]
    is_named = bool(split_word(file) or _TABLE_WORDS.search(file))
    return is_named or suffix_of(file) not in (".txt", ".json")
