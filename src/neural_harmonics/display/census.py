"""What `inspect` found, laid out for a terminal."""

from collections.abc import Iterable, Mapping

from neural_harmonics.data.census import Census
from neural_harmonics.data.dataset import by_file_type

_MOST_SHOWN = 10


def print_census(census: Census) -> None:
    ranges = (
        f"{depth} from {low:g} to {high:g}" for depth, (low, high) in census["ranges"].items()
    )
    has_classes, duplicates = bool(census["classes"]), census["duplicates"]
    across = (
        f"{count:,} across {what}"
        for what in ("splits", "classes")
        if (count := census[f"duplicates_across_{what}"])
    )
    lines = {
        "Images": f"{census['images']:,}",
        "Splits": _counts(census["splits"]),
        "Sizes": _counts(census["sizes"]),
        "Channels": _counts(census["channels"]),
        "Depths": _counts(census["depths"]),
        "Values": ", ".join(ranges),
        "Alpha": census["transparent"] and f"{census['transparent']:,} images, laid on white",
        "No data": census["no_data_values"] and f"{census['no_data_values']:,} values",
        "Classes": _counts(census["classes"]) or "none",
        "Unlabelled": has_classes and census["unlabelled"] and f"{census['unlabelled']:,}",
        "Groups": census["groups"] and f"{census['groups']:,}",
        "Duplicates": ", ".join([f"{len(duplicates):,} sets", *across])
        + _listed(" = ".join(ids[:4]) + " = …" * (len(ids) > 4) for ids in duplicates),
        "Unreadable": f"{len(census['unreadable']):,}"
        + _listed(f"{file['id']}: {file['reason']}" for file in census["unreadable"]),
        "Left out": by_file_type(census["left_out"]),
        "Unmatched": census["unmatched_labels"]
        and f"{len(census['unmatched_labels']):,} rows" + _listed(census["unmatched_labels"]),
        "View pairs": census["contact_sheet"],
    }
    for title, text in lines.items():
        if text:
            print(f"{title:12}{text}")


def _counts(counts: Mapping[str, int]) -> str:
    shown = [f"{name} ({count:,})" for name, count in counts.items()][:_MOST_SHOWN]
    rest = len(counts) - len(shown)
    return ", ".join(shown) + f", and {rest:,} more" * (rest > 0)


def _listed(lines: Iterable[str]) -> str:
    lines = list(lines)
    if len(lines) > _MOST_SHOWN:
        lines[_MOST_SHOWN:] = ["and others, which --json lists"]
    return "".join(f"\n{'':14}{line}" for line in lines)
