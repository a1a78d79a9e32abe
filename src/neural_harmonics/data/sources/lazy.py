"""A sequence that takes no memory, for the ids and paths of millions of images."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

Item = TypeVar("Item")


class LazySequence(Sequence[Item]):
    def __init__(self, length: int, item_at: Callable[[int], Item]) -> None:
        self._positions, self._item_at = range(length), item_at

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._positions[index]
        return [*map(self._item_at, chosen)] if isinstance(chosen, range) else self._item_at(chosen)

    def __iter__(self) -> Iterator[Item]:
        return map(self._item_at, self._positions)


def numbered_ids(count: int, split: str) -> Sequence[str]:
    return LazySequence(count, lambda row: f"{split}:{row}" if split else str(row))
