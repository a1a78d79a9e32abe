"""The table of `predict --groups`, with one answer for each patient, slide or scene."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from neural_harmonics.array_types import Floats, Indices, Matrix
from neural_harmonics.classify.bank import Bank
from neural_harmonics.classify.rules import Rules, combined, numbered
from neural_harmonics.classify.stored import ANOMALOUS, NORMAL
from neural_harmonics.classify.targets import Target
from neural_harmonics.data.sources.base import Source
from neural_harmonics.data.sources.tiles import parse_tile_id
from neural_harmonics.errors import HarmonicsError, abbreviate, counted
from neural_harmonics.features.features import Features
from neural_harmonics.features.writing import write_columns
from neural_harmonics.logs import logger


@dataclass(frozen=True)
class GroupTable:
    """`members` has the group of each of the source's rows, as a position among `names`."""

    path: Path
    names: list[str]
    members: Indices

    @classmethod
    def plan(cls, path: Path, source: Source, is_tiled: bool) -> Self:
        """Refuse images with no group before the work. A scene is the group of its tiles."""
        owners = [*source.groups()]
        if is_tiled and not any(owners):
            owners = [(parse_tile_id(name) or [name])[0] for name in source.ids]
        if not all(owners):
            alone = [name for name, owner in zip(source.ids, owners, strict=True) if not owner]
            raise HarmonicsError(
                f"--groups needs a group for every image. It has none for {len(alone):,} of "
                f"{len(owners):,}: {abbreviate(alone, 3)}.\nGive a --group-pattern that matches "
                'every name, as "P[0-9]+" matches P7-a.png, or --labels with a column of groups.'
            )
        names, members = numbered(owners)
        return cls(path, [*map(str, names)], members)

    def write_classes(self, found: Features, target: Target, outputs: Matrix, rules: Rules) -> None:
        present, members = self._of(found)
        answers = combined(target, outputs, members, rules.any)
        if target.kind == "number":
            self._write(present, members, {}, "value", target.decide(answers))
        else:
            labels: dict[str, list[Any]] = {"label": target.spell(target.decide(answers))}
            if (to_review := rules.to_review(target, outputs)) is not None:
                labels["review"] = np.bincount(members[to_review], minlength=len(present)).tolist()
            self._write(present, members, labels, "confidence", target.confidences(answers))

    def write_flags(self, found: Features, bank: Bank, scores: Floats) -> None:
        """A group is as unusual as its most unusual image."""
        present, members = self._of(found)
        np.maximum.at(worst := np.zeros(len(present), np.float32), members, scores)
        labels = {"label": np.where(bank.flags(worst), ANOMALOUS, NORMAL).tolist()}
        self._write(present, members, labels, "score", worst)

    def _of(self, found: Features) -> tuple[Indices, Indices]:
        present, members = np.unique(self.members[found.index.rows], return_inverse=True)
        if lost := np.delete(self.names, present).tolist():
            logger.warning(f"These groups have no usable image, and no row: {abbreviate(lost)}.")
        return present, members

    def _write(
        self,
        present: Indices,
        members: Indices,
        texts: dict[str, list[Any]],
        name: str,
        values: Matrix | Floats,
    ) -> None:
        first = {"group": [self.names[i] for i in present], "images": np.bincount(members).tolist()}
        write_columns(self.path, first | texts, [name], values.astype(np.float32)[:, None])
        logger.info(f"Wrote the answers for {counted(len(present), 'group')} to {self.path}.")
