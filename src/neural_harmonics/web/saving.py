"""The page's Save, which does what `fit` and `predict` do."""

import threading
from itertools import count
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

from neural_harmonics.data.dataset import Dataset
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.pipeline.earlier import kept_rules
from neural_harmonics.pipeline.predicting import Outputs, predict_all
from neural_harmonics.runs.files import REPLACED_FOLDER
from neural_harmonics.web.editing import Snapshot
from neural_harmonics.web.images import Images
from neural_harmonics.web.scoring import Score, score_of
from neural_harmonics.web.workers import logged


class Saving(TypedDict):
    """How the last Save stands. `version` is that of the labels that were saved."""

    state: Literal["idle", "saving", "saved", "failed"]
    lines: list[str]
    version: NotRequired[int]
    score: NotRequired[Score | None]


class Saver:
    """The classifier goes in the encoder's `run`. A published model gets one beside the table."""

    def __init__(
        self, images: Images, run: Path | None, dataset: Dataset, most: int, seed: int
    ) -> None:
        self._images, self._dataset, self._run = images, dataset, run
        self._most, self._seed = most, seed
        self._predictions: Path | None = None
        # The user's own run is never replaced, even if it has been trained again meanwhile.
        self._owns_run = run is None
        self._lock, self._thread = threading.Lock(), threading.Thread()
        self.status: Saving = {"state": "idle", "lines": []}

    def start(self, now: Snapshot) -> None:
        """Save in the background, unless that is under way."""
        training = now.evidence[now.layout.is_training[now.evidence]]
        if len({now.labels[row] for row in training.tolist()}) < 2:
            raise HarmonicsError("A classifier needs training labels of two classes or more.")
        with self._lock:
            if self.status["state"] != "saving":
                self.status = {"state": "saving", "lines": []}
                self._thread = threading.Thread(target=self._work, args=[now.version], daemon=True)
                self._thread.start()

    def wait(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def save(self, version: int) -> Saving:
        """The lines give the score and the files. Only our own files are replaced."""
        from neural_harmonics.pipeline.classifier import Classifier  # The page opens without torch.

        options = {"target": "classes", "max_images": self._most, "seed": self._seed}
        encoder = self._images.encoder()
        classifier = Classifier(encoder, **kept_rules(encoder, options))
        run = self._run = self._run or self._unused("run")
        table = self._predictions = self._predictions or self._unused("predictions", ".csv")
        classifier.fit(self._dataset).save(run, overwrite=self._owns_run)
        predict_all(classifier.predictor(), self._dataset.without_tables(), Outputs(table))
        places = f"The classifier is in {run}, and its predictions are in {table}."
        if (run / REPLACED_FOLDER).exists():
            places += f" Earlier classifiers are kept in {run / REPLACED_FOLDER}."
        lines = [str(classifier.evaluation_).splitlines()[0], places]
        score = score_of(classifier.evaluation_, version)
        return {"state": "saved", "lines": lines, "version": version, "score": score}

    def _work(self, version: int) -> None:
        try:
            self.status = self.save(version)
        except Exception as error:  # The page must say so.
            self.status = {"state": "failed", "lines": [logged(error)]}

    def _unused(self, ending: str, suffix: str = "") -> Path:
        (table,) = self._dataset.tables
        names = (f"{table.stem}-{ending}{f'-{n}' * (n > 1)}{suffix}" for n in count(1))
        return next(path for path in map(table.with_name, names) if not path.exists())
