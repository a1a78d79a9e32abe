"""What `inspect` found, laid out for a terminal."""

from collections.abc import Iterable, Mapping

from neural_harmonics.data.summary import DatasetSummary

_MOST_SHOWN = 10


def print_summary(summary: DatasetSummary) -> None:
    ranges = (
        f"{depth} from {low:g} to {high:g}" for depth, (low, high) in summary["ranges"].items()
    )
    has_classes, duplicates = bool(summary["classes"]), summary["duplicates"]
    across = (
        f"{count:,} across {what}"
        for what, count in [
            ("splits", summary["duplicates_across_splits"]),
            ("classes", summary["duplicates_across_classes"]),
        ]
        if count
    )
    lines = {
        "Images": f"{summary['images']:,}",
        "Splits": _counts(summary["splits"]),
        "Sizes": _counts(summary["sizes"]),
        "Channels": _counts(summary["channels"]),
        "Depths": _counts(summary["depths"]),
        "Values": ", ".join(ranges),
        "Alpha": summary["transparent"] and f"{summary['transparent']:,} images, laid on white",
        "No data": summary["no_data_values"] and f"{summary['no_data_values']:,} values",
        "Tags" if summary["has_tags"] else "Classes": _counts(summary["classes"]) or "none",
        "Unlabelled": has_classes and summary["unlabelled"] and f"{summary['unlabelled']:,}",
        "Groups": summary["groups"] and f"{summary['groups']:,}",
        "Duplicates": ", ".join([f"{len(duplicates):,} sets", *across])
        + _listed(" = ".join(ids[:4]) + " = …" * (len(ids) > 4) for ids in duplicates),
        "Unreadable": f"{len(summary['unreadable']):,}"
        + _listed(f"{file['id']}: {file['reason']}" for file in summary["unreadable"]),
        "Unmatched": summary["unmatched_labels"]
        and f"{len(summary['unmatched_labels']):,} rows" + _listed(summary["unmatched_labels"]),
        "View pairs": summary["contact_sheet"],
    }
    print(*summary["understood"], *summary["notices"], "", sep="\n")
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
