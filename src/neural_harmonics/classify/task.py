"""Which labelled images train a classifier and which test it, with no leak between the two."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.classify.blocks import has_enough_scenes, largest_blocks
from neural_harmonics.classify.layer import Answers
from neural_harmonics.classify.splits import Labels, Rows, hold_out, linked, strata_of
from neural_harmonics.classify.targets import Kind, Target, read_target
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.sources.base import Source, Subset, Texts
from neural_harmonics.data.sources.tiles import parse_tile_id
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.logs import logger
from neural_harmonics.tables.numbers import Mark

HELD_OUT_SHARE = 0.2

_SHARE_COPIED, _FEWEST_ALIKE = 0.5, 5


class Example(NamedTuple):
    """One labelled image. Those that share a `group`, a `file` or a `digest` belong together."""

    label: str
    id: str = ""
    group: str | None = None
    file: Hashable | None = None
    digest: Hashable | None = None
    is_chosen: bool = False


@dataclass(frozen=True)
class Task:
    """Rows index a table of features: the training examples, then any test examples.

    Attributes:
        scenes: Each example's, where scenes are groups.
        train: With `test`, the one split: that of the user's test set, or else a fifth held out.
        has_neighbours: Tiles may be tested beside their neighbours.
        block_size: The side in pixels of the blocks that tiles are held out in, if they are.
        near_copies: How many examples are copies of others.
        test_copies: The user's test images that are copies, each with a training image that it is
            a copy of. They are not in `test`.
        owners: Each example's patient, slide or scene, or else its file.
    """

    target: Target
    labels: Answers
    groups: Labels
    is_chosen: NDArray[np.bool_]
    scenes: Sequence[str | None]
    digests: Sequence[Hashable | None]
    train: Rows
    test: Rows
    has_neighbours: bool = False
    block_size: int | None = None
    has_test_set: bool = False
    near_copies: int = 0
    test_copies: Sequence[tuple[int, int]] = ()
    owners: Sequence[Hashable] = ()

    @property
    def count(self) -> int:
        """The number of training examples, to all of which the classifier is fitted."""
        return len(self.train) if self.has_test_set else len(self.labels)

    def with_near_copies(self, alike: Labels, seed: int) -> Self:
        """Keep every example's copies on its own side. `alike` numbers each one's set of copies.

        Groups that share copies are joined, and a test image that is a copy of a training image is
        left out. That may leave none.
        """
        strata = strata_of(self.labels)
        copies = linked(_unless_the_class(alike, strata).tolist(), self.digests)
        joins = between_scenes(copies.tolist(), self.scenes)
        groups, found = linked(self.groups.tolist(), joins), len(copies) - len(np.unique(copies))
        if self.has_test_set:
            originals = dict(zip(copies[self.train].tolist(), self.train.tolist(), strict=True))
            is_copy = np.isin(copies[self.test], copies[self.train])
            left_out = [(row, originals[copies[row]]) for row in self.test[is_copy].tolist()]
            test = self.test[~is_copy]
            return replace(self, groups=groups, test=test, near_copies=found, test_copies=left_out)
        if found:
            logger.info(f"Near copies among the labelled images are tested together ({found:,}).")
        train, test = hold_out(strata, HELD_OUT_SHARE, seed, groups)
        return replace(self, groups=groups, train=train, test=test, near_copies=found)


def labelled_part(source: Source) -> Source:
    has_label = [bool(name) for name in source.labels()]
    if not any(has_label):
        raise HarmonicsError(
            f"{source.name} has no labels. Put each class in a folder of its own, or give "
            "a table of its paths and labels as --labels, which may be repeated."
        )
    if all(has_label):
        return source
    logger.info(
        f"{source.name} has a label for {sum(has_label):,} of its {len(source.ids):,} images."
    )
    return Subset.of(source.name, [(source, has_label)])


def examples_of(source: Source, index: ImageIndex, labels: Texts = ()) -> list[Example]:
    """Any `labels` take the place of the source's."""
    labels, groups, chosen = labels or source.labels(), source.groups(), source.chosen()
    return [
        Example(labels[row] or "", image_id, groups[row], (id(source), row), digest, chosen[row])
        for row, image_id, digest in zip(index.rows, index.ids(source), index.digests, strict=True)
    ]


def make_task(
    train: Sequence[Example],
    test: Sequence[Example] | None,
    seed: int,
    kind: Kind | None = "classes",
    decimal: Mark | None = None,
    values: Mapping[str, float] | None = None,
) -> Task:
    texts = [example.label for example in (*train, *(test or ()))]
    return task_of(*read_target(texts, len(train), kind, decimal, values), train, test, seed)


def task_of(
    target: Target,
    labels: Answers,
    train: Sequence[Example],
    test: Sequence[Example] | None,
    seed: int,
) -> Task:
    """Without `test`, whole groups are held out of `train`, if any class has two."""
    examples = [*train, *(test or ())]
    places, strata = [parse_tile_id(e.id) for e in examples], strata_of(labels)[: len(train)]
    scenes = [place[0] if place else None for place in places]
    in_groups = scenes if has_enough_scenes(scenes[: len(train)], strata) else [None] * len(scenes)
    digests, named = [e.digest for e in examples], [*map(group_of, examples)]
    owners = [
        name or scene or e.file or row
        for row, (name, scene, e) in enumerate(zip(named, in_groups, examples, strict=True))
    ]
    copies = between_scenes(digests, in_groups)
    groups = linked(named, [e.file for e in examples], copies, in_groups)
    about = np.array([example.is_chosen for example in examples]), in_groups, digests
    if test is not None:
        _require_whole_groups(train, test)
        first, last = np.split(np.arange(len(labels)), [len(train)])
        is_shared = bool({*scenes[: len(train)]} & {*scenes[len(train) :]} - {None})
        return Task(
            target, labels, groups, *about, first, last, is_shared, has_test_set=True, owners=owners
        )

    # A table's own groups may keep each scene together, or state what the blocks are.
    tiles = {pair for pair in zip(scenes, groups, strict=True) if pair[0]}
    is_split = len(tiles) > len({scene for scene, _ in tiles})
    ungrouped = [None if name else place for place, name in zip(places, named, strict=True)]
    if blocks := largest_blocks(ungrouped, strata) if is_split else None:
        groups = linked(groups.tolist(), blocks.names)
    held = hold_out(strata, HELD_OUT_SHARE, seed, groups)
    side = blocks.side if blocks else None
    return Task(target, labels, groups, *about, *held, is_split and not blocks, side, owners=owners)


def between_scenes(
    copies: Sequence[Hashable | None], scenes: Sequence[str | None]
) -> list[Hashable | None]:
    """Each row's set of copies, unless it is a tile of a scene that shares few with others.

    One like tile of open sea does not make two scenes the same.
    """
    homes = Counter(copy for copy, _ in set(zip(copies, scenes, strict=True)) if copy is not None)
    sizes = Counter(scenes)
    shared = Counter(scene for copy, scene in zip(copies, scenes, strict=True) if homes[copy] > 1)
    return [
        None if scene and shared[scene] <= _SHARE_COPIED * sizes[scene] else copy
        for copy, scene in zip(copies, scenes, strict=True)
    ]


def _unless_the_class(sets: Labels, strata: Labels) -> Labels:
    """Where most of a class looks alike, as on a production line, that look is the class."""
    _, cells, sizes = np.unique(
        np.column_stack([sets, strata]), axis=0, return_inverse=True, return_counts=True
    )
    is_the_class = (sizes[cells] > np.bincount(strata)[strata] / 2) & (
        sizes[cells] >= _FEWEST_ALIKE
    )
    return np.where(is_the_class, sets.max() + 1 + np.arange(len(sets)), sets)


def group_of(example: Example) -> str | None:
    """Two tables may spell one patient differently."""
    return example.group and example.group.casefold()


def _require_whole_groups(train: Sequence[Example], test: Sequence[Example]) -> None:
    shared = sorted(filter(None, {*map(group_of, train)} & {*map(group_of, test)}))
    if shared:
        raise HarmonicsError(
            f"The training and test sets share these groups: {', '.join(shared[:5])}"
            f"{', …' * (len(shared) > 5)}.\nThat would flatter the score. Put each on one side."
        )
