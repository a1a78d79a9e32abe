"""An encoder and a bank of good patches as one object, in the manner of scikit-learn."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted
from torch import nn

from neural_harmonics.classify.bank import scores_of
from neural_harmonics.classify.detection import Detection
from neural_harmonics.classify.stored import holds_a_detector
from neural_harmonics.data.dataset import Data, Dataset, Labels
from neural_harmonics.data.labels.given import Column
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.exporting.detector import export_detector
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger, warn_on_failure
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.opening import EncoderLike, default_unless, open_encoder
from neural_harmonics.models.runtime import graph_of
from neural_harmonics.models.storage import EncoderState
from neural_harmonics.options import convert
from neural_harmonics.pipeline.detecting import Detected
from neural_harmonics.pipeline.estimator import EncoderEstimator, encoder_of_run
from neural_harmonics.pipeline.fit_options import divide_fit_options
from neural_harmonics.pipeline.flagging import Flagger, labels_of, measure
from neural_harmonics.pipeline.storing import Files, store_fitted
from neural_harmonics.runs.files import CLASSIFIER_FILE, DETECTION_FILE, Record, read_record

USUAL_FALSE_ALARMS = 0.05


class Detector(EncoderEstimator):
    """Flags images that are unlike some good ones, at a stated rate of false alarms.

    It keeps patches of the good images, and scores an image by those of its own patches that are
    farthest from any of them.

    Args:
        encoder: An `Encoder`, a run's folder or a published model's name. By default it is
            DINOv2-small, which is downloaded once.
        false_alarms: The share of new good images that may be flagged.
        max_images: Use a random sample of at most this many good images.
        seed: Fixes that sample, and which patches are kept.

    Attributes:
        evaluation_: Its score, as a `Detection`. It is None if a loaded run has lost the score.
        encoder_: The encoder that it uses, which reads and scales images as they were for fitting.
    """

    def __init__(
        self,
        encoder: EncoderLike | None = None,
        *,
        false_alarms: float = USUAL_FALSE_ALARMS,
        max_images: int = 5000,
        seed: int = 0,
    ) -> None:
        self.encoder, self.false_alarms = encoder, false_alarms
        self.max_images, self.seed = max_images, seed

    def fit(
        self,
        images: Data,
        labels: Labels | None = None,
        *,
        groups: Column | None = None,
        test: Data | None = None,
    ) -> Self:
        """Fit it to good images, and set its threshold on those that are held out.

        Args:
            images: A `Dataset`, or anything that one takes. All must be good.
            labels: A table, which may give groups and label a test set. If it labels some of the
                images, only those are used.
            groups: The part or batch of each image. A group is held out whole.
            test: Good and bad images to score it on, with their classes. By default the test split
                of the data.
        """
        stated = {"max_images": self.max_images, "seed": self.seed}
        given = Dataset.of(images, labels, groups=groups)
        dataset, of_encoder, _ = divide_fit_options(given, None, test, stated)
        self.fit_with(open_encoder(default_unless(self.encoder), of_encoder), dataset)
        return self

    def predict(self, images: Data) -> NDArray[np.str_]:
        """Return "normal" or "anomalous" for each image, in order.

        `neural_harmonics.predict` also gives the images' ids and scores, and writes heat maps.
        """
        flagger = self.predictor()
        encoder, source, must_line_up = flagger.encoder_for_use().lined_up(Dataset.of(images))
        found = measure(encoder.extractor(), source, flagger.bank.distances, None, must_line_up)
        return np.array(labels_of(flagger.bank.flags(scores_of(found.values))))

    def save(self, run: PathLike, *, overwrite: bool = False) -> Path:
        """Write a run that `Detector.load` and every command open, and return its path.

        Args:
            run: A folder for the encoder, the detector and a report. If it is the encoder's own
                run, only the detector is written. What it replaces is kept in `replaced/`.
            overwrite: Replace any other run that the folder holds.
        """
        encoder, path = self.predictor().encoder_for_use(), Path(run).expanduser()
        stored = self._bank.stored(self._fingerprint).to_bytes(encoder.weights_digest())
        files: Files = {CLASSIFIER_FILE: stored, **self._records}
        store_fitted(path, overwrite, self.encoder_, files, partial(graph_of, encoder))
        logger.info(f"Saved the detector in {path}.")
        return path

    @classmethod
    def load(
        cls, run: EncoderLike, *, backbone: nn.Module | None = None, device: str = "auto"
    ) -> Self:
        """Open the detector that `save` or `fit --normal` stored.

        Args:
            run: The run's folder, or an `Encoder` that was loaded from it.
            backbone: For a run trained on your own torch module, a module of the same architecture.
            device: auto, cpu, cuda, cuda:N or mps.
        """
        given, record = encoder_of_run(run, backbone, device), None
        if not holds_a_detector(folder := given.own_run()):
            raise HarmonicsError(f"{folder} holds no detector. Make one with fit --normal.")
        flagger = Flagger.read(given)
        with suppress(HarmonicsError):  # A damaged score does no harm to the detector.
            record = read_record(folder / DETECTION_FILE)
        detector = cls(
            flagger.encoder, false_alarms=(record or {}).get("asked", USUAL_FALSE_ALARMS)
        )
        return detector._hold(flagger, record)

    def export(self, out: PathLike, *, overwrite: bool = False) -> Path:
        """Write the encoder and the detector as one ONNX file, and return its path.

        Args:
            out: A .onnx file. It gives `anomalous`, `scores` and `heatmaps`.
            overwrite: Replace that file if it exists.
        """
        encoder, path = self.predictor().encoder_for_use().loaded(), Path(out).expanduser()
        on_cpu = EncoderState.of(encoder).build_like(encoder).giving(encoder.output)
        logger.info(f"Wrote {path}. {export_detector(on_cpu, self._bank, path, overwrite)}")
        return path

    # What follows is for the rest of this package, and is no part of the public surface.

    def fit_with(self, given: BaseEncoder, dataset: Dataset) -> Detected:
        """Of all that is found and returned, it keeps no image but those of its report."""
        rate = convert("false_alarms", self.false_alarms, float)
        found = Detected.of(given, dataset, rate, self.max_images, self.seed)
        record = found.evaluation.to_json()
        with warn_on_failure("Choosing the report's pictures"):
            record["galleries"] = found.galleries()
        encoder = found.encoder.with_arithmetic()  # Saving gives this copy a run.
        self._hold(Flagger(encoder, found.bank, found.good.found.fingerprint), record)
        return found

    def predictor(self) -> Flagger:
        check_is_fitted(self, "encoder_")
        return Flagger(self.encoder_, self._bank, self._fingerprint)

    def _hold(self, flagger: Flagger, record: Record | None) -> Self:
        encoder, self._bank, self._fingerprint = flagger
        self.encoder_, self._records = encoder.loaded(), {DETECTION_FILE: record} if record else {}
        self.evaluation_ = Detection.from_json(record) if record else None
        return self
