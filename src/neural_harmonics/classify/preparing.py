"""What `fit` and the labelling page both do to their images, so that they give one score."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from neural_harmonics.array_types import Floats, Stacked
from neural_harmonics.classify.near_copies import near_copy_sets
from neural_harmonics.classify.task import Example, Task
from neural_harmonics.errors import abbreviate
from neural_harmonics.logs import logger, silenced, timed
from neural_harmonics.memory import release_memory

TaskMaker = Callable[[Sequence[Example], Sequence[Example] | None], Task]

# Where less of a test set is left, too much of that would be copies that were missed.
_LEAST_SHARE_LEFT = 0.2


def task_without_leaks(
    make: TaskMaker,
    train: Sequence[Example],
    test: Sequence[Example],
    plain: Sequence[Floats],
    thumbnails: Sequence[Floats],
    seed: int,
) -> Task:
    """If nearly all of the test set is copies, the training labels give the score.

    The tables in `plain` and in `thumbnails` together have a row for each example.
    """
    task = make(train, test or None)
    if (kind := task.target.kind) != "number":
        logger.info(f"The {kind} are: {abbreviate(task.target.names, 20)}.")
    with timed("Finding near copies"):
        alike = near_copy_sets(Stacked(plain), Stacked(thumbnails))
    release_memory()
    task = task.with_near_copies(alike, seed)
    if task.test_copies:
        copy, original = ([*train, *test][row].id for row in task.test_copies[0])
        logger.warning(
            f"{len(task.test_copies):,} of the {len(test):,} test images are near copies of "
            f"training images, and are left out of the score: {copy} is {original}."
        )
    if not task.has_test_set or len(task.test) >= _LEAST_SHARE_LEFT * len(test):
        return task
    with silenced():
        alone = make(train, None).with_near_copies(alike[: len(train)], seed)
    return replace(alone, near_copies=task.near_copies, test_copies=task.test_copies)


def first_of_each(digests: Iterable[int], known: Iterable[int]) -> list[int]:
    """Return the places of the unlabelled images to use. `known` has the labelled ones' digests.

    A copy is left out, since it would be its own original's only neighbour.
    """
    places = dict.fromkeys(known, -1)
    for place, digest in enumerate(digests):
        places.setdefault(digest, place)
    return [place for place in places.values() if place >= 0]
