"""An encoder and a fitted layer as one object, in the manner of scikit-learn."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import nn

from neural_harmonics.array_types import Matrix
from neural_harmonics.classify.comparison import Scores, scores_of
from neural_harmonics.classify.evaluation import Evaluation
from neural_harmonics.classify.targets import Kind, read_target
from neural_harmonics.classify.task import labelled_part
from neural_harmonics.data.dataset import Data, Dataset, Labels
from neural_harmonics.data.labels.given import Column
from neural_harmonics.data.labels.marks import no_label_for
from neural_harmonics.data.labels.tags import tag_sets
from neural_harmonics.display.mistakes import gallery_of_mistakes
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.exporting.to_onnx import export_onnx
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger, warn_on_failure
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.opening import (
    EncoderLike,
    default_unless,
    open_encoder,
)
from neural_harmonics.models.runtime import graph_of
from neural_harmonics.models.storage import EncoderState
from neural_harmonics.options import convert, keywords
from neural_harmonics.pipeline.estimator import EncoderEstimator, encoder_of_run
from neural_harmonics.pipeline.fit_options import FitOptions, divide_fit_options
from neural_harmonics.pipeline.fitting import Fit
from neural_harmonics.pipeline.predictor import Predictor
from neural_harmonics.pipeline.showing import gallery_of_evidence
from neural_harmonics.pipeline.storing import store_fitted
from neural_harmonics.runs.files import (
    CLASSIFIER_FILE,
    MISTAKES_FILE,
    PREVIEW_FILE,
    PROBE_FILE,
    Record,
    read_record,
    read_scores,
)
from neural_harmonics.tables.numbers import Mark


class Classifier(ClassifierMixin, EncoderEstimator):
    """An image classifier that learns from a few labels, and says how accurate it is.

    It is an encoder and one linear layer. A few labels are completed over the images that have
    none. It is a scikit-learn estimator, whose X is any form of images that `Dataset` takes.

    Args:
        encoder: An `Encoder`, a run's folder or a published model's name. By default it is
            DINOv2-small, which is downloaded once. For another size or device, give
            `load(name, image_size=98)`.
        adapt: Whether to adapt the encoder to the images first, where that is shown to help. By
            default, only the default encoder is adapted.
        target: What a label is: classes, tags or number. By default classes, unless the labels are
            clearly lists of tags.
        decimal: The decimal mark, a point or a comma, if a table's labels leave it in doubt.
        balanced: Decide as if every class were equally common, which finds more of a rare one.
        recall: A class and the share of it to find, as in `{"malignant": 0.95}`.
        accuracy: Leave doubtful images to a person, so that this share of the rest is right.
        any: A group has this class if any of its images has. By default, their mean decides.
        max_images: Use the unlabelled images among a random sample of at most this many.
        seed: Fixes that sample, and which labels are held out.

    Attributes:
        classes_: The classes or tags, sorted. They are numbers if the labels were given as numbers.
        evaluation_: Its score, as an `Evaluation`. It is None if a loaded run has lost the score.
        encoder_: The encoder that it uses, which reads and scales images as they were for fitting.
    """

    def __init__(
        self,
        encoder: EncoderLike | None = None,
        *,
        adapt: bool | None = None,
        target: Kind | None = None,
        decimal: Mark | None = None,
        balanced: bool = False,
        recall: str | Mapping[Any, float] | None = None,
        accuracy: float | None = None,
        any: object = None,
        max_images: int = 5000,
        seed: int = 0,
    ) -> None:
        self.encoder, self.adapt, self.target, self.decimal = encoder, adapt, target, decimal
        self.balanced, self.max_images, self.seed = balanced, max_images, seed
        self.recall, self.accuracy, self.any = recall, accuracy, any

    def fit(
        self,
        images: Data,
        labels: Labels | None = None,
        *,
        groups: Column | None = None,
        test: Data | None = None,
    ) -> Self:
        """Fit it to the labelled images, and score it on labels that it was not given.

        Args:
            images: A `Dataset`, or anything that one takes.
            labels: One for each image, where −1 or None is no label; or a table, or a mapping from
                ids to labels. By default, those of the data.
            groups: The patient, slide or scene of each image. A group is never split for a score.
            test: Labelled images to score on. By default the test split of the data. With neither,
                the labels are cross-validated or, of more than 2,000, a fifth is held out.
        """
        stated = {name: getattr(self, name) for name in keywords(FitOptions)}
        given = Dataset.of(images, labels, groups=groups)
        dataset, of_encoder, options = divide_fit_options(given, None, test, stated)
        adapts = will_adapt(self.encoder, self.adapt)
        encoder = open_encoder(default_unless(self.encoder), of_encoder)
        return self.keep(Fit.of(encoder, dataset, options, adapts))

    def predict(self, images: Data) -> NDArray[Any]:
        """Return each image's class, in order.

        For tags it is a row of booleans, one for each of `classes_`, and for a number that number.
        `neural_harmonics.predict` also gives the images' ids and their novelty.
        """
        outputs, target = self._outputs(images), self.head.target
        decided = target.decide(outputs)
        return self.classes_[decided] if target.kind == "classes" else decided

    @available_if(lambda self: self.target != "number")  # type: ignore[untyped-decorator]
    def predict_proba(self, images: Data) -> Matrix:
        """Return a row for each image, with the probability of each of `classes_`."""
        return self._outputs(images)

    def score(self, images: Data, labels: Labels | None = None) -> float:
        """Return the accuracy on those of the images that have a label or, for a number, R².

        Args:
            images: A `Dataset`, or anything that one takes.
            labels: As for `fit`. By default, those of the data.
        """
        encoder, target = self.encoder_for_use(), self.head.target
        dataset, _, _ = divide_fit_options(images, labels, None, {"target": target.kind})
        if "no_label" not in dataset.options:
            dataset = Dataset(dataset, no_label=no_label_for(target.names))
        encoder, opened = encoder.open(dataset, is_quiet=True)
        source = labelled_part(opened.contents.whole())
        found, outputs, _ = self.predictor().classify(encoder.extractor(), source)
        decided, truths = target.decide(outputs), cast(list[str], found.labels)
        if target.kind == "number":
            decimal = "." if dataset.label_values else self.decimal
            return float(r2_score(read_target(truths, len(truths), "number", decimal)[1], decided))
        if target.kind == "tags":
            pairs = zip(decided, tag_sets(truths), strict=True)
            return float(np.mean([{*compress(target.names, row)} == tags for row, tags in pairs]))
        return float(np.mean(np.equal(target.spell(decided), truths)))

    def save(self, run: PathLike, *, overwrite: bool = False) -> Path:
        """Write a run that `Classifier.load` and every command open, and return its path.

        Args:
            run: A folder for the encoder, the classifier and a report. If it is the encoder's own
                run, only the classifier is written. One that it replaces is kept in `replaced/`.
            overwrite: Replace any other run that the folder holds.
        """
        encoder, path = self.encoder_for_use(), Path(run).expanduser()
        digest = encoder.weights_digest()
        files: dict[str, Record | bytes] = {
            CLASSIFIER_FILE: self.head.stored(self._fingerprint).to_bytes(digest),
            **self._records,
        }
        if self._small_graph:
            files[PREVIEW_FILE] = self._small_graph.to_bytes()
        if scores := self._records.get(PROBE_FILE):
            files[PROBE_FILE] = scores | {"encoder_digest": digest}
        store_fitted(path, overwrite, self.encoder_, files, partial(graph_of, encoder))
        logger.info(f"Saved the classifier in {path}.")
        return path

    @classmethod
    def load(
        cls, run: EncoderLike, *, backbone: nn.Module | None = None, device: str = "auto"
    ) -> Self:
        """Open the classifier that `save`, `fit` or `probe` stored.

        Args:
            run: The run's folder, or an `Encoder` that was loaded from it.
            backbone: For a run trained on your own torch module, a module of the same architecture.
            device: auto, cpu, cuda, cuda:N or mps.
        """
        given = encoder_of_run(run, backbone, device)
        stored = Predictor.read(given)
        encoder, folder, digest = stored.encoder.loaded(), given.own_run(), given.weights_digest()

        records: dict[str, Record] = {}
        with suppress(HarmonicsError):  # A damaged score does no harm to the classifier.
            scores = read_scores(folder)
            if scores and scores.get("encoder_digest", digest) == digest:
                records[PROBE_FILE] = scores
                records |= {MISTAKES_FILE: x} if (x := read_record(folder / MISTAKES_FILE)) else {}
        classifier = cls(encoder, target=stored.head.target.kind, **stored.head.rules.asked)
        classifier._hold(stored._replace(encoder=encoder), records)
        classifier.balanced = bool(classifier.evaluation_ and classifier.evaluation_.balanced)
        return classifier

    def export(self, out: PathLike, *, overwrite: bool = False) -> Path:
        """Write the encoder and the classifier as one ONNX file, and return its path.

        Args:
            out: A .onnx file. It needs nothing of this package, and gives `probabilities` and
                `novelty`.
            overwrite: Replace that file if it exists.
        """
        encoder, path = self.encoder_for_use(), Path(out).expanduser()
        on_cpu = EncoderState.of(encoder).build_like(encoder)
        logger.info(f"Wrote {path}. {export_onnx(on_cpu, path, overwrite, self.head)}")
        return path

    # What follows is for the rest of this package, and is no part of the public surface.

    def keep(self, fit: Fit, scores: Scores | None = None) -> Self:
        """Become the classifier that `fit` found. It keeps no image but those of its mistakes."""
        records = {PROBE_FILE: dict(scores or scores_of(fit.assessment))}
        with warn_on_failure("Choosing the report's pictures"):
            if not fit.assessment.evaluation.of_patches:
                gallery = gallery_of_mistakes(fit.assessment, fit.parts[-1])
                records[MISTAKES_FILE] = gallery | {"evidence": gallery_of_evidence(fit)}
        encoder = fit.encoder.without_economies()  # Saving gives this copy a run.
        self._hold(Predictor(encoder, fit.head, fit.parts[0].fingerprint, fit.small_graph), records)
        return self

    def predictor(self) -> Predictor:
        check_is_fitted(self, "encoder_")
        return Predictor(self.encoder_, self.head, self._fingerprint, self._small_graph)

    def encoder_for_use(self) -> Encoder:
        return self.predictor().encoder_for_use().loaded()

    def _hold(self, predictor: Predictor, records: dict[str, Record]) -> None:
        encoder, head, self._fingerprint, self._small_graph = predictor
        self.encoder_, self.head, self._records = encoder.loaded(), head, records
        self.classes_ = np.array(head.values or head.target.names)
        score = records.get(PROBE_FILE, {}).get("classifier")
        self.evaluation_ = Evaluation.from_json(score) if score else None

    def _outputs(self, images: Data) -> Matrix:
        encoder, source, must_line_up = self.encoder_for_use().lined_up(Dataset.of(images))
        return self.predictor().classify(encoder.extractor(), source, None, must_line_up).outputs


def will_adapt(encoder: EncoderLike | None, adapt: bool | None) -> bool:
    return encoder is None if adapt is None else convert("adapt", adapt, bool)
