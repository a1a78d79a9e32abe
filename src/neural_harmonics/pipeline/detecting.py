"""The one way from an encoder and good images to a detector and its score."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from neural_harmonics.array_types import Floats, Indices, Mask, Stacked, as_float32
from neural_harmonics.classify.bank import MOST_PATCHES, Bank, directions, scores_of
from neural_harmonics.classify.detection import Detection, Tested
from neural_harmonics.classify.false_alarms import Calibrated, groups_needed, suspects_among
from neural_harmonics.classify.near_copies import near_copy_sets
from neural_harmonics.classify.splits import Labels
from neural_harmonics.classify.stored import NORMAL
from neural_harmonics.classify.targets import Classes
from neural_harmonics.classify.task import Example, Task, examples_of, labelled_part, task_of
from neural_harmonics.data.dataset import Dataset, draw
from neural_harmonics.data.sources.base import Source, Subset
from neural_harmonics.display.unusual import gallery_of
from neural_harmonics.errors import HarmonicsError, abbreviate, require
from neural_harmonics.features.features import Features
from neural_harmonics.logs import logger, timed
from neural_harmonics.metrics.intervals import auc_interval, share_interval
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.economy import economical
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.pipeline.flagging import measure, write_flags
from neural_harmonics.runs.files import Record

_GOOD_NAMES = ("good", "normal", "ok", "pass", "healthy")
# The good images' patches are held in memory, in two bytes a value.
_MOST_VALUES = 2**28
# A detector is fitted to few images and used on many, and must run as it did for its threshold.
_LATER_IMAGES = 1000


class Scored(NamedTuple):
    """`distances` has a map for each image that was `found`, of which these `images` count."""

    found: Features
    distances: Floats
    images: Indices
    labels: list[str]

    @property
    def scores(self) -> Floats:
        return scores_of(self.distances[self.images])


@dataclass(frozen=True)
class Detected:
    """All that fitting a detector found. Each `good` image was scored without its own group."""

    encoder: Encoder
    bank: Bank
    evaluation: Detection
    good: Scored
    test: Scored | None

    @classmethod
    def of(cls, given: BaseEncoder, dataset: Dataset, rate: float, most: int, seed: int) -> Self:
        require(0 < rate <= 0.5, "false_alarms", rate, "a share above 0 and up to 0.5, as in 0.05")
        model, opened = given.open(dataset, uses_labels=False)
        training, testing = opened.split(needs_classes=False)
        training, name = _good_part(training)
        testing = testing and labelled_part(testing)
        name = _good_class(testing, name) if testing else name or NORMAL
        encoder = model.loaded().settled_on(training)
        side, width = encoder.patch_shape()
        fits = min(_MOST_VALUES // (side**2 * width), MOST_PATCHES)
        training = _sampled(training, min(most or fits, fits), seed)

        blended = encoder.giving("blended patches")
        extractor = economical(blended, training, _LATER_IMAGES).extractor()
        found = measure(extractor, training, _in_halves, extractor.thumbnails)
        grids: Any = found.values
        means = np.stack([as_float32(grid).mean((0, 1)) for grid in grids])
        own = examples_of(training, found.index, [name] * len(training.ids))
        task = _task(own, None, [means], [found.thumbnails], seed)
        if (count := len(np.unique(task.groups))) < 2:
            raise HarmonicsError(
                f"The images of {training.name} are all one part or one group, so none can be "
                f"held out. Give more good parts: this rate needs {groups_needed(rate):,}."
            )
        with timed("Fitting the detector"):
            fitted = Calibrated.of(grids, task.groups, rate, seed)
        good = Scored(found, fitted.distances, np.arange(len(own)), [name] * len(own))
        evaluation = Detection(
            good_images=len(own),
            groups=count,
            asked=rate,
            groups_needed=groups_needed(rate),
            false_alarms=fitted.false_alarms,
            threshold=fitted.bank.threshold,
            suspects=[found.ids[image] for image in suspects_among(good.scores)],
            neighbouring_tiles=task.has_neighbours,
        )
        detected = cls(encoder, fitted.bank, evaluation, good, None)
        return detected._tested_on(testing, own, means, seed) if testing else detected

    def write_scored(self, path: Path) -> None:
        """Write the test images' scores or, if there are none, those of the good images."""
        part = self.test or self.good
        ids = [part.found.ids[image] for image in part.images]
        write_flags(path, self.bank, {"id": ids, "truth": part.labels}, part.scores)

    def galleries(self) -> Record:
        def shown(part: Scored, among: Mask | bool, sign: int) -> Record:
            order = np.argsort(sign * part.scores, kind="stable")
            images = part.images[order[np.broadcast_to(among, order.shape)[order]]]
            return gallery_of(part.found, part.distances, images, self.bank.threshold)

        galleries = {"good": shown(self.good, True, -1)}
        if test := self.test:
            flags = self.bank.flags(test.scores)
            is_good = np.equal(test.labels, self.good.labels[0])
            galleries["caught"] = shown(test, flags & ~is_good, -1)
            galleries["missed"] = shown(test, ~flags & ~is_good, 1)
            galleries["false_alarms"] = shown(test, flags & is_good, -1)
        return galleries

    def _tested_on(self, source: Source, own: list[Example], means: Floats, seed: int) -> Self:
        good, side = self.good.found, self.good.distances.shape[1]

        def map_and_mean(grid: Floats) -> Floats:
            return np.append(self.bank.distances(grid), directions(grid).mean((0, 1)))

        found = measure(good.extractor, source, map_and_mean, good.extractor.thumbnails)
        maps, theirs = np.hsplit(found.values, [side**2])
        tests, small = examples_of(source, found.index), [good.thumbnails, found.thumbnails]
        task, name = _task(own, tests, [means, theirs], small, seed), own[0].label
        # A bad image that is much like a good one is no leak. It is the hardest case.
        copies = [row for row, _ in task.test_copies if tests[row - len(own)].label == name]
        images = np.setdiff1d(np.arange(len(tests)), np.array(copies, np.intp) - len(own))
        evaluation = replace(self.evaluation, test_copies=len(copies))
        if name not in (labels := [tests[image].label for image in images]):
            return replace(self, evaluation=evaluation)
        test = Scored(found, maps.reshape(-1, side, side), images, labels)
        figures = _figures(self.bank, test, name, task.groups[len(own) + images])
        return replace(self, evaluation=replace(evaluation, **figures), test=test)


def _figures(bank: Bank, test: Scored, good_class: str, groups: Labels) -> Record:
    scores, labels = test.scores, np.array(test.labels)

    def of(among: Mask) -> Tested:
        flags = bank.flags(scores[among]).astype(np.float64)
        return Tested(len(flags), share_interval(flags, groups[among]))

    per_class = {name: of(labels == name) for name in sorted({*test.labels})}
    figures: Record = {"good_class": good_class, "per_class": per_class}
    if (is_bad := labels != good_class).any():
        figures |= {"caught": of(is_bad).flagged, "auc": auc_interval(scores, is_bad, groups)}
    return figures


def _in_halves(grid: Floats) -> Any:
    return directions(grid).astype(np.float16)


def _task(
    good: list[Example],
    test: list[Example] | None,
    means: list[Floats],
    thumbnails: list[Floats],
    seed: int,
) -> Task:
    """Its groups join the images that are copies, frames of one file, or tiles of one scene."""
    names, labels = np.unique([e.label for e in (*good, *(test or ()))], return_inverse=True)
    task = task_of(Classes(names.tolist()), labels, good, test, seed)
    return task.with_near_copies(near_copy_sets(Stacked(means), Stacked(thumbnails)), seed)


def _good_part(source: Source) -> tuple[Source, str | None]:
    """Where some images have the one label, the rest are not known to be good."""
    if len(names := sorted({*filter(None, source.labels())})) > 1:
        raise HarmonicsError(
            f"--normal takes good images alone, and {source.name} has the classes "
            f"{abbreviate(names)}.\nGive the good ones as DATA, and any others in --test. If all "
            "are good, and those are only folders, pass --class-depth 0."
        )
    return (labelled_part(source), names[0]) if names else (source, None)


def _good_class(test: Source, own: str | None) -> str:
    names = sorted({*filter(None, test.labels())})
    usual = [name for name in names if name.casefold() in _GOOD_NAMES]
    if len(found := [own] if own and own in names else usual) != 1:
        raise HarmonicsError(
            f"Cannot tell which class of {test.name} is the good one: {abbreviate(names)}.\n"
            f"A test set needs good images, in a class called {own or 'good'}."
        )
    return found[0]


def _sampled(source: Source, most: int, seed: int) -> Source:
    if (count := len(source.ids)) <= most:
        return source
    logger.info(f"Reading a random {most:,} of the {count:,} good images.")
    return Subset.of_rows(source, draw(source.ids, most, seed))
