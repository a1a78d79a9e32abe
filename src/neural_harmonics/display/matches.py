"""What `search` prints."""

from typing import TypedDict


class MatchRecord(TypedDict):
    id: str
    similarity: float
    label: str | None


def print_matches(matches: list[MatchRecord]) -> None:
    for match in matches:
        label = f"  ({match['label']})" if match["label"] else ""
        print(f"{match['similarity']:.3f}  {match['id']}{label}")
