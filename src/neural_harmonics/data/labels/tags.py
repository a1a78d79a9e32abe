"""Labels that list several tags."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

from neural_harmonics.errors import HarmonicsError

NO_TAGS = "none"

_SEPARATORS = re.compile(r"[;|,]")
# What surrounds the tags of a list that Python or JSON wrote.
_WRAPPING = " []'\""


class TagList(str):
    """A label that is surely a list of tags, since its file stores it as one."""

    tags: Sequence[str]

    def __new__(cls, tags: Sequence[str]) -> Self:
        label = super().__new__(cls, "; ".join(tags) or NO_TAGS)
        label.tags = tags
        return label

    def __getnewargs__(self) -> tuple[Sequence[str]]:  # type: ignore[override]
        return (self.tags,)


def as_labels(lists: Sequence[Sequence[str] | None]) -> list[str]:
    """Make classes if each list has exactly one name, and otherwise tags. None is no label."""
    if all(names is None or len(names) == 1 for names in lists):
        return [names[0] if names else "" for names in lists]
    return ["" if names is None else TagList(names) for names in lists]


def are_tags(labels: Iterable[str]) -> bool:
    """Whether the labels are surely tags, as when bars or semicolons join names that recur."""
    labels = list(labels)
    if any(isinstance(label, TagList) for label in labels):
        return True
    return _are_combinations([re.split(r" *[;|] *", label) for label in set(labels)])


def may_be_tags(labels: Iterable[str]) -> bool:
    """Whether a few words, in lists of several lengths, make up many labels."""
    lists = [label.replace(",", " ").split() for label in set(labels)]
    words = {word for words in lists for word in words}
    return _are_combinations(lists) and 1.5 * len(words) <= len(lists)


def tag_sets(labels: Sequence[str]) -> list[set[str]]:
    has_separators = any(_SEPARATORS.search(label) for label in labels)

    def tags_of(label: str) -> set[str]:
        if isinstance(label, TagList):
            return set(label.tags)
        parts = _SEPARATORS.split(label) if has_separators else label.split()
        tags = {part.strip(_WRAPPING) for part in parts}
        return {tag for tag in tags if tag and tag.casefold() != NO_TAGS}

    sets = [*map(tags_of, labels)]
    spellings: dict[str, str] = {}
    for tag in sorted(set().union(*sets)):
        if (other := spellings.setdefault(tag.casefold(), tag)) != tag:
            raise HarmonicsError(f"The labels have the tags {other!r} and {tag!r}. Spell one way.")
    return sets


def _are_combinations(lists: Sequence[Sequence[str]]) -> bool:
    uses = Counter(name for names in lists for name in set(names))
    has_mixture = any(len(names) > 1 and all(uses[name] > 1 for name in names) for names in lists)
    return has_mixture and len({len(names) for names in lists}) > 1
