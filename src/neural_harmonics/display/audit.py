"""What `audit` and `search` print."""

from typing import TypedDict

from neural_harmonics.features.auditing import AuditCounts, sentences


class AuditSummary(AuditCounts):
    """What `audit` returns. The paths are None if it was given no `out`."""

    table: str | None
    page: str | None


class MatchRecord(TypedDict):
    id: str
    similarity: float
    label: str | None


def print_audit(summary: AuditSummary) -> None:
    print(*sentences(summary), f"The evidence is in {summary['page']}", sep="\n")


def print_matches(matches: list[MatchRecord]) -> None:
    for match in matches:
        label = f"  ({match['label']})" if match["label"] else ""
        print(f"{match['similarity']:.3f}  {match['id']}{label}")
