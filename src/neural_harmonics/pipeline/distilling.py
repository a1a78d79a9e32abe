"""A small classifier that learns a fitted one's answers, within a budget."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch

from neural_harmonics.array_types import Floats, Matrix, unit_rows
from neural_harmonics.classify.assessment import Assessment
from neural_harmonics.classify.head import Head
from neural_harmonics.classify.novelty import Novelty
from neural_harmonics.classify.preparing import task_without_leaks
from neural_harmonics.classify.rules import Rules
from neural_harmonics.classify.side_scores import Comparison
from neural_harmonics.classify.splits import Rows
from neural_harmonics.classify.task import Example, Task, examples_of, labelled_part, task_of
from neural_harmonics.data.cache import CachedImages
from neural_harmonics.data.dataset import Dataset, draw
from neural_harmonics.data.sources.base import Source, Subset
from neural_harmonics.default_recipe import TEACHER_SHARE
from neural_harmonics.errors import HarmonicsError, abbreviate
from neural_harmonics.features.features import Features
from neural_harmonics.logs import logger, quiet_thread, silenced
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.pipeline.fitting import Fit
from neural_harmonics.pipeline.predictor import Predictor
from neural_harmonics.training.config.merging import gather_options
from neural_harmonics.training.config.options import CustomParts
from neural_harmonics.training.running import run_training
from neural_harmonics.training.teacher import Targets, Teaching

_FEWEST_IMAGES, _ENOUGH_IMAGES, _MOST_IMAGES, _IMAGES_AT_ONCE = 64, 1000, 2**15, 128
_WEIGHT_OF_ANSWERS = 1.5
# For the student's own pass over an image and for its layer, and for saving the run.
_SECONDS_AN_IMAGE, _SECONDS_TO_SAVE = 0.003, 2


class _Answered(NamedTuple):
    """What the teacher made of some images."""

    examples: list[Example]
    outputs: Matrix
    features: Floats
    plain: Floats
    thumbnails: Floats


def distilled(
    teacher: Predictor, dataset: Dataset, minutes: float, started: float, options: dict[str, Any]
) -> Fit:
    """`options` are those of `train`. With no test set, a fifth of the images is held out."""
    target, seed = teacher.head.target, options["seed"]
    if target.kind != "classes":
        raise HarmonicsError("distil needs a classifier of classes, and not of tags or a number.")
    if teacher.head.rules.has_thresholds:
        logger.warning(
            "The student learns the teacher's answers, but keeps no promise of recall or accuracy. "
            "Only a test set shows what it gives."
        )
    encoder, opened = teacher.encoder_for_use().open(dataset, uses_labels=False)
    training, testing = opened.split(needs_classes=False)
    testing = testing and labelled_part(testing)
    if strangers := sorted({*filter(None, testing.labels() if testing else ())} - {*target.names}):
        raise HarmonicsError(
            f"The test set has classes that the classifier lacks: {abbreviate(strangers)}. They "
            f"match by name, and it has {abbreviate(target.names)}."
        )
    extractor, tests = encoder.extractor(), None
    if testing:  # First, so that the budget has room for it.
        tests = _answered(teacher, extractor.extract(testing, thumbnails=extractor.thumbnails))
    deadline = time.monotonic() + TEACHER_SHARE * (started + 60 * minutes - time.monotonic())
    rows, taught = _taught(teacher._replace(encoder=encoder), training, deadline, seed)
    answers = target.spell(target.decide(taught.outputs))
    examples = [each._replace(label=x) for each, x in zip(taught.examples, answers, strict=True)]

    def make(train: Sequence[Example], test: Sequence[Example] | None) -> Task:
        labels = np.array([target.names.index(each.label) for each in (*train, *(test or ()))])
        return task_of(target, labels, train, test, seed)

    both = [taught, *filter(None, [tests])]
    tables = [each.plain for each in both], [each.thumbnails for each in both]
    task = task_without_leaks(make, examples, tests.examples if tests else [], *tables, seed)
    lessons = _lessons(taught, task.train)

    count = len(taught.examples) + (len(tests.examples) if tests else 0)
    left = minutes - (_SECONDS_AN_IMAGE * count + _SECONDS_TO_SAVE) / 60
    reading = encoder.reading.to_json() | asdict(encoder.preprocessing.reading)
    stated = dataset.without_tables().options
    given = (
        reading | stated | options | {"minutes": max(left, minutes / 2), "teacher": encoder.name}
    )
    student = run_training(
        dataset, None, gather_options(None, given), CustomParts(), started, teaching=lessons
    )
    weights = sum(each.nbytes for each in student.backbone.state_dict().values())
    logger.info(
        f"The student's network takes {weights / 1e6:.1f} MB, and "
        f"{student.operations() / encoder.operations():.1%} of its teacher's operations."
    )
    student.origin, student.is_distilled = encoder.name, True

    with silenced():  # The notices were given for the teacher.
        sources = [
            Subset.of_rows(training, rows),
            *([testing] if testing and task.has_test_set else []),
        ]
        parts = [student.extractor().extract(source) for source in sources]
    if (ids := [x for part in parts for x in part.ids]) != [
        e.id for each in both for e in each.examples
    ][: len(task.labels)]:
        raise HarmonicsError(f"{training.name} has changed. Distil it again.")
    outputs = np.concatenate([each.outputs for each in both])
    return _fitted(student, parts, ids, task, outputs, teacher.head, seed)


def _fitted(
    student: Encoder,
    parts: list[Features],
    ids: list[str],
    task: Task,
    outputs: Matrix,
    teacher: Head,
    seed: int,
) -> Fit:
    """`outputs` are the teacher's, for each of the task's examples."""
    features, is_tested = np.concatenate([part.values for part in parts]), task.has_test_set
    order = np.arange(len(features)) if is_tested else np.append(task.train, task.test)
    train, test = (
        (task.train, task.test) if is_tested else np.split(np.arange(len(order)), [len(task.train)])
    )
    apart = replace(
        task,
        labels=task.labels[order],
        groups=task.groups[order],
        is_chosen=np.zeros(len(order), bool),
        owners=task.owners if is_tested else (),
        train=train,
        test=test,
        has_test_set=True,
    )
    own, others = np.split(features[order], [len(train)])
    with silenced():  # Its warnings are about labels, and these are the teacher's answers.
        found = Assessment.of(apart, own, others, seed, rules=Rules(any=teacher.rules.any))
    if not len(test):
        raise HarmonicsError("No images can be held out, since all are of one group. Pass --test.")
    ours, theirs = (task.target.spell(x.argmax(1)) for x in (found.outputs, outputs[order][test]))
    truths = task.target.spell(apart.labels[test]) if is_tested else None
    beside = Comparison.of(ours, theirs, truths, apart.groups[test])
    if not is_tested:
        blank: Any = dict.fromkeys(["accuracy", "per_class", "confusion", "auc", "scored_on"])
        evaluation = replace(found.evaluation, **blank)
        found = replace(found, evaluation=evaluation, rows=test[:0], outputs=found.outputs[:0])
    head = replace(found.head, novelty=Novelty.fit(parts[0].plain, seed), values=teacher.values)
    return Fit(student, parts, ids, found, head, [], None).scored(teacher=beside)


def _answered(teacher: Predictor, found: Features) -> _Answered:
    examples = examples_of(found.source, found.index)
    outputs = teacher.head.outputs(found.values)
    return _Answered(examples, outputs, found.values, found.plain, found.thumbnails)


def _taught(
    teacher: Predictor, source: Source, deadline: float, seed: int
) -> tuple[list[int], _Answered]:
    """The teacher sees random images until its deadline. Those of its own fit are in the cache."""
    extractor, order = teacher.encoder.extractor(), draw(source.ids, _MOST_IMAGES, seed).tolist()
    done, found, size = 0, list[tuple[int, _Answered, int]](), _FEWEST_IMAGES
    while rows := sorted(order[done : done + size]):
        with quiet_thread():
            part = extractor.extract(
                Subset.of_rows(source, rows), thumbnails=extractor.thumbnails, part_of=len(order)
            )
        if len(part):
            answered = _answered(teacher, part)
            found += [(rows[row], answered, image) for image, row in enumerate(part.index.rows)]
        done, size = done + len(rows), _IMAGES_AT_ONCE * (time.monotonic() < deadline)
    if len(found) < _FEWEST_IMAGES:
        raise HarmonicsError(f"distil needs {_FEWEST_IMAGES} images or more, and has {len(found)}.")
    logger.info(f"The teacher answered for {done:,} of the {len(source.ids):,} images.")
    if done < min(_ENOUGH_IMAGES, len(source.ids) / 2):
        logger.warning("So few teach little. Give it more --minutes.")
    found.sort(key=itemgetter(0))
    examples = [each.examples[image]._replace(file=row) for row, each, image in found]
    columns = zip(*([table[image] for table in each[1:]] for _, each, image in found), strict=True)
    return [row for row, _, _ in found], _Answered(examples, *map(np.stack, columns))


def _lessons(taught: _Answered, rows: Rows) -> Teaching:
    """The student's features learn both the teacher's answers and its features."""
    outputs, features = taught.outputs[rows].astype(np.float32), taught.features[rows]
    answers = _WEIGHT_OF_ANSWERS * unit_rows(outputs - outputs.mean(0))
    targets = np.hstack([answers, unit_rows(features - features.mean(0))])

    def teaching(images: CachedImages) -> Targets:
        places = {name: image for image, name in enumerate(images.ids)}
        own = np.array([places.get(taught.examples[row].id, -1) for row in rows])
        if (own < 0).all():
            raise HarmonicsError(
                "The student reads other images than its teacher. Give them as a folder."
            )
        return Targets.of(own[own >= 0], torch.from_numpy(targets[own >= 0]))

    return teaching
