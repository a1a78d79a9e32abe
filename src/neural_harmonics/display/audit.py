"""What `audit` writes and prints: a page of evidence, and a few sentences."""

from typing import Any

from neural_harmonics.errors import counted


def sentences(summary: dict[str, Any]) -> list[str]:
    copies = f"Near copies: {counted(summary['duplicate_groups'], 'set')}"
    if summary["duplicate_groups"]:
        copies += f", of {summary['duplicates']:,} images in all"
    lines = [f"{copies}."]
    for kind in ("splits", "classes"):
        if count := summary[f"duplicates_across_{kind}"]:
            lines[0] += f" Sets that span {kind}: {count:,}."
    lines.append(f"Outliers: {summary['outliers']:,} of the {summary['images']:,} images.")
    if summary["doubtful_labels"] is None:
        return [*lines, "Labels were not judged. That takes 20 or more, in two classes of three."]
    return [*lines, f"Doubtful labels: {summary['doubtful_labels']:,} of {summary['labelled']:,}."]


def print_audit(summary: dict[str, Any]) -> None:
    print(*sentences(summary), f"The evidence is in {summary['page']}", sep="\n")


def print_matches(matches: list[dict[str, Any]]) -> None:
    for match in matches:
        print(
            f"{match['similarity']:.3f}  {match['id']}"
            + f"  ({match['label']})" * bool(match["label"])
        )
