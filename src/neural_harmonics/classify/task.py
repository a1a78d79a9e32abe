"""Which labelled images train a classifier and which test it, with no leak between the two."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.array_types import Floats
from neural_harmonics.classify.linear import Answers
from neural_harmonics.classify.near_copies import near_copy_pairs
from neural_harmonics.classify.splits import Labels, Rows, hold_out, linked, strata_of
from neural_harmonics.classify.targets import Kind, Target, read_target
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.sources.base import Source, Subset
from neural_harmonics.data.sources.tiles import parse_tile_id
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.logs import logger
from neural_harmonics.spectral.graphs import joined_sets
from neural_harmonics.tables.numbers import Mark

HELD_OUT_SHARE = 0.2

_FEWEST_SCENES, _SHARE_COPIED = 5, 0.5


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
        duplicates: Test images that are exact copies of a training image.
        has_neighbours: Tiles of one scene may be on both sides of a split.
        near_copies: How many joins of groups it took to keep near copies together.
    """

    target: Target
    labels: Answers
    groups: Labels
    is_chosen: NDArray[np.bool_]
    scenes: Sequence[str | None]
    train: Rows
    test: Rows
    duplicates: int = 0
    has_neighbours: bool = False
    has_test_set: bool = False
    near_copies: int = 0

    @property
    def count(self) -> int:
        """The number of training examples, to all of which the classifier is fitted."""
        return len(self.train) if self.has_test_set else len(self.labels)

    def with_near_copies(self, features: Floats, thumbnails: Floats, seed: int) -> Self:
        """Join the groups wherever they share near copies, and hold out a fifth of those."""
        strata = strata_of(self.labels)
        sets = joined_sets(len(features), near_copy_pairs(features, thumbnails))
        copies = _unless_the_class(sets, strata).tolist()
        groups = linked(self.groups.tolist(), between_scenes(copies, self.scenes))
        if joins := len(np.unique(self.groups)) - len(np.unique(groups)):
            logger.info(f"Near copies among the labelled images are tested together ({joins:,}).")
        train, test = hold_out(strata, HELD_OUT_SHARE, seed, groups)
        return replace(self, groups=groups, train=train, test=test, near_copies=joins)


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


def examples_of(source: Source, index: ImageIndex) -> list[Example]:
    labels, groups, chosen = source.labels(), source.groups(), source.chosen()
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
    """Without `test`, whole groups are held out of `train`, if any class has two."""
    examples = [*train, *(test or ())]
    target, labels = read_target([e.label for e in examples], len(train), kind, decimal, values)
    scenes = [tile[0] if (tile := parse_tile_id(e.id)) else None for e in examples]
    is_by_scene = _has_enough_scenes(scenes[: len(train)], strata_of(labels)[: len(train)])
    in_groups = scenes if is_by_scene else [None] * len(scenes)
    copies = between_scenes([example.digest for example in examples], in_groups)
    groups = linked([e.group for e in examples], [e.file for e in examples], copies, in_groups)
    about = target, labels, groups, np.array([example.is_chosen for example in examples]), in_groups
    if test is None:
        held = hold_out(strata_of(labels), HELD_OUT_SHARE, seed, groups)
        # A table's own groups may already keep each scene together.
        tiles = {pair for pair in zip(scenes, groups, strict=True) if pair[0]}
        return Task(*about, *held, 0, len(tiles) > len({scene for scene, _ in tiles}))
    _require_whole_groups(train, test)
    rows = np.split(np.arange(len(labels)), [len(train)])
    is_shared = bool({*scenes[: len(train)]} & {*scenes[len(train) :]} - {None})
    return Task(*about, rows[0], rows[1], _count_duplicates(train, test), is_shared, True)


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
    is_the_class = sizes[cells] > np.bincount(strata)[strata] / 2
    return np.where(is_the_class, len(sets) + np.arange(len(sets)), sets)


def _has_enough_scenes(scenes: Sequence[str | None], strata: Labels) -> bool:
    """Whether whole scenes can be held out, and most classes still be learned and tested."""
    pairs = {pair for pair in zip(scenes, strata.tolist(), strict=True) if pair[0]}
    counts = np.bincount([stratum for _, stratum in pairs], minlength=1)
    return len({scene for scene, _ in pairs}) >= _FEWEST_SCENES and bool(np.median(counts) >= 2)


def _require_whole_groups(train: Sequence[Example], test: Sequence[Example]) -> None:
    shared = sorted({e.group for e in train if e.group} & {e.group for e in test if e.group})
    if shared:
        raise HarmonicsError(
            f"The training and test sets share these groups: {', '.join(shared[:5])}"
            f"{', …' * (len(shared) > 5)}.\nThat would flatter the score. Put each on one side."
        )


def _count_duplicates(train: Sequence[Example], test: Sequence[Example]) -> int:
    seen = {example.digest: example.id for example in train if example.digest}
    copies = [(example.id, seen[example.digest]) for example in test if example.digest in seen]
    if copies:
        logger.warning(
            f"{len(copies):,} of the {len(test):,} test images are exact copies of training "
            f"images, which flatters the score: {copies[0][0]} is {copies[0][1]}."
        )
    return len(copies)
