"""What `audit` prints."""

from neural_harmonics.features.auditing import AuditCounts, sentences


class AuditSummary(AuditCounts):
    """What `audit` returns. The paths are None if it was given no `out`."""

    table: str | None
    page: str | None


def print_audit(summary: AuditSummary) -> None:
    print(*sentences(summary), f"The evidence is in {summary['page']}", sep="\n")
