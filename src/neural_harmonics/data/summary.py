"""What a data set holds, found by reading all of it."""

from collections import Counter, defaultdict, deque
from itertools import chain
from typing import TypedDict

from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.labels.tags import are_tags, tag_sets
from neural_harmonics.data.scan import scan_headers, scan_pixels
from neural_harmonics.data.sources.base import labels_if_readable, spans
from neural_harmonics.data.sources.contents import Contents

_FORMAT = 1
_THUMBNAIL = 32


class DatasetSummary(TypedDict):
    """What `inspect` returns. Each mapping to an int counts images."""

    format: int
    understood: list[str]
    notices: list[str]
    images: int
    splits: dict[str, int]
    sizes: dict[str, int]
    channels: dict[str, int]
    depths: dict[str, int]
    ranges: dict[str, list[float]]
    transparent: int
    no_data_values: int
    passed_over: dict[str, int]
    unlabelled: int
    has_tags: bool
    classes: dict[str, int]
    groups: int
    duplicates: list[list[str]]
    duplicates_across_splits: int
    duplicates_across_classes: int
    unreadable: list[dict[str, str]]
    left_out: list[str]
    unmatched_labels: list[str]
    contact_sheet: str | None


def summarise_dataset(dataset: Contents, reading: ReadOptions) -> tuple[DatasetSummary, ImageIndex]:
    """Read every image, and describe the set. Bad files are reported, and raise no error."""
    source = dataset.whole()
    labels, groups = labels_if_readable(source), source.groups()
    headers = scan_headers(source, reading)
    index = ImageIndex()
    spec = DecodeSpec(_THUMBNAIL, headers.channels, reading=reading)
    deque(scan_pixels(source, spec, index, "Checking"), maxlen=0)

    ids, split_of = index.ids(source), dataset.row_splits()
    copies = defaultdict(list)
    for image, digest in enumerate(index.digests):
        copies[digest].append(image)
    duplicates = [same for same in copies.values() if len(same) > 1]
    duplicate_rows = [[index.rows[image] for image in same] for same in duplicates]
    known = [label for row in index.rows if (label := labels[row])]
    has_tags = are_tags(known)
    classes = Counter(chain.from_iterable(tag_sets(known)) if has_tags else known)
    summary: DatasetSummary = {
        "format": _FORMAT,
        "understood": dataset.describe(),
        "notices": [*dataset.doubts, *index.remarks()],
        "images": len(index.rows),
        "splits": dict(Counter(split_of[row] for row in index.rows if split_of[row])),
        "sizes": dict(headers.count(lambda h: f"{h.width}x{h.height}").most_common()),
        "channels": dict(headers.count(lambda h: str(h.channels)).most_common()),
        "depths": dict(headers.count(lambda h: h.depth).most_common()),
        "ranges": {depth: list(span) for depth, span in index.ranges.items()},
        "transparent": headers.count(lambda h: h.flattened)[True],
        "no_data_values": index.missing_values,
        "passed_over": dict(index.passed_over),
        "unlabelled": len(index.rows) - len(known),
        "has_tags": has_tags,
        "classes": dict(sorted(classes.items())),
        "groups": len({groups[row] for row in index.rows} - {None}),
        "duplicates": [[ids[image] for image in same] for same in duplicates],
        "duplicates_across_splits": sum(spans(rows, split_of) for rows in duplicate_rows),
        "duplicates_across_classes": sum(spans(rows, labels) for rows in duplicate_rows),
        "unreadable": [{"id": source.ids[row], "reason": why} for row, why in index.skipped],
        "left_out": sorted(name for names in dataset.left_out.values() for name in names),
        "unmatched_labels": list(dataset.unmatched),
        "contact_sheet": None,
    }
    return summary, index
