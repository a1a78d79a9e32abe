"""What a data set holds, found by reading all of it."""

from collections import Counter, defaultdict, deque
from typing import Any

from neural_harmonics.data.dataset import Dataset
from neural_harmonics.data.decoding import Layout
from neural_harmonics.data.formats.common import Reading
from neural_harmonics.data.passes import decode_all, survey
from neural_harmonics.data.tally import Tally

Census = dict[str, Any]

_FORMAT = 1
_THUMBNAIL = 32


def take_census(dataset: Dataset, reading: Reading) -> tuple[Census, Tally]:
    """Never fails for what the files hold: that is what it reports."""
    source = dataset.whole()
    labels, groups = source.labels(), source.groups()
    headers = survey(source, reading)
    tally = Tally()
    layout = Layout(_THUMBNAIL, headers.channels, reading=reading)
    deque(decode_all(source, layout, tally, "Checking"), maxlen=0)

    split_of = [name for name, part in dataset.splits.items() for _ in part.ids]
    copies = defaultdict(list)
    for image_id, row, digest in zip(tally.ids(source), tally.rows, tally.digests, strict=True):
        copies[digest].append((image_id, row))
    duplicates = [same for same in copies.values() if len(same) > 1]
    classes = Counter(labels[row] for row in tally.rows)
    census = {
        "format": _FORMAT,
        "images": len(tally.rows),
        "splits": dict(Counter(split_of[row] for row in tally.rows if split_of[row])),
        "sizes": dict(headers.count(lambda h: f"{h.width}x{h.height}").most_common()),
        "channels": dict(headers.count(lambda h: str(h.channels)).most_common()),
        "depths": dict(headers.count(lambda h: h.depth).most_common()),
        "ranges": {depth: list(span) for depth, span in tally.ranges.items()},
        "transparent": headers.count(lambda h: h.flattened)[True],
        "no_data_values": tally.missing_values,
        "unlabelled": classes.pop(None, 0),
        "classes": dict(sorted(classes.items())),
        "groups": len({groups[row] for row in tally.rows} - {None}),
        "duplicates": [[image_id for image_id, _ in same] for same in duplicates],
        "duplicates_across_splits": sum(
            len({split_of[row] for _, row in same}) > 1 for same in duplicates
        ),
        "duplicates_across_classes": sum(
            len({labels[row] for _, row in same} - {None}) > 1 for same in duplicates
        ),
        "unreadable": [{"id": source.ids[row], "reason": why} for row, why in tally.skipped],
        "left_out": list(dataset.left_out),
        "unmatched_labels": list(dataset.unmatched),
    }
    return census, tally
