"""The encoder's linear and kNN probes, beside those of the baselines that it ought to beat."""

import numpy as np

from neural_harmonics.array_types import Matrix
from neural_harmonics.classify.probes import Scores, score_features
from neural_harmonics.classify.task import FeatureSets, Task
from neural_harmonics.logs import progress_bar, timed

_FORMAT = 1


def compare(task: Task, sets: FeatureSets, seed: int, outputs: Matrix | None = None) -> Scores:
    """The probes are left out for tags and numbers, and where no label can be held out.

    `outputs` are those of the encoder's linear probe for the test rows, if it is already fitted.
    """
    about = {
        "format": _FORMAT,
        "classes": task.target.names,
        "train_images": len(task.train),
        "test_images": len(task.test),
        "duplicates_across_splits": task.duplicates,
    }
    if task.target.kind != "classes" or not len(task.test):
        return about | {"baselines": {name: {} for name in sets.training if name != "encoder"}}
    train_labels, test_labels = task.labels[task.train], task.labels[task.test]
    scores = {}
    with progress_bar() as bar:
        for name, table in bar.track(sets.training.items(), description="Probing"):
            parts = (
                (table, sets.testing[name])
                if sets.testing
                else (table[task.train], table[task.test])
            )
            train, test = (part.reshape(len(part), -1) for part in parts)
            with timed(f"Probing {name}"):
                scores[name] = score_features(
                    train,
                    train_labels,
                    test,
                    test_labels,
                    seed,
                    task.groups[task.train],
                    outputs if name == "encoder" else None,
                )
    majority = float(np.mean(test_labels == np.bincount(train_labels).argmax()))
    return about | {"majority": majority, **scores.pop("encoder"), "baselines": scores}
