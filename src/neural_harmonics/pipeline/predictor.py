"""The parts of a classifier that predicting needs, which open and run without torch."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self, cast

import numpy as np

from neural_harmonics.array_types import Floats, Mask, Matrix
from neural_harmonics.classify.head import Head
from neural_harmonics.classify.layer import logits_of
from neural_harmonics.classify.stored import Stored, holds_a_detector
from neural_harmonics.data.fingerprint import Fingerprint
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.sources.base import Source
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.cache import FeatureCache
from neural_harmonics.features.extraction import FeatureExtractor, Thumbnailer
from neural_harmonics.features.features import Features
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.graphs.engine import GraphEngine, NoGraphError
from neural_harmonics.models.graphs.graph import Graph
from neural_harmonics.models.graphs.library import has_int8
from neural_harmonics.models.graphs.making import GraphMaker
from neural_harmonics.runs.files import PREVIEW_FILE

Previewer = Callable[[Pixels, FeatureCache], tuple[Floats, Matrix, Mask]]


class Classified(NamedTuple):
    """`found` says which images the rows are for, and has any thumbnails."""

    found: Features
    outputs: Matrix
    novelty: Callable[[], Matrix]


class Predictor(NamedTuple):
    """`encoder` reads images as it did for the fit, and `fingerprint` is that of the features."""

    encoder: BaseEncoder
    head: Head
    fingerprint: Fingerprint
    small_graph: Graph | None

    @classmethod
    def read(cls, encoder: BaseEncoder) -> Self:
        """Open the classifier in the encoder's run."""
        folder, (encoder, stored) = encoder.own_run(), read_fitted(encoder)
        if holds_a_detector(folder):
            raise HarmonicsError(
                f"{folder} holds a detector, and no classifier. From Python, use Detector.load."
            )
        head = Head.of(stored)
        graph = Graph.read(folder / PREVIEW_FILE, head.cascade.graph) if head.cascade else None
        if head.cascade and not graph:
            logger.warning(
                f"{folder / PREVIEW_FILE} is missing or damaged, so every image is seen at the "
                "full size. Copy the run again, or fit it again."
            )
        return cls(encoder, head, stored.fingerprint, graph)

    def encoder_for_use(self) -> BaseEncoder:
        return as_fitted(self.encoder, self.fingerprint)

    def classify(
        self,
        extractor: FeatureExtractor,
        source: Source,
        thumbnails: Thumbnailer | None = None,
        must_line_up: bool = False,
    ) -> Classified:
        """`extractor` is that of the encoder for use, once it has opened the source."""
        head, extract = self.head, partial(extractor.extract, source, thumbnails=thumbnails)
        if not (preview := self.previewer(extractor.runtime.preprocessing)):
            found = extract(must_line_up=must_line_up)
            return Classified(
                found, head.outputs(found.values), lambda: head.novelties(found.plain)
            )

        layer = head.layer

        def logits_and_novelty(pixels: Pixels, cache: FeatureCache) -> Floats:
            logits, novelty, in_doubt = preview(pixels, cache)
            if in_doubt.any():
                logits[in_doubt] = logits_of(layer, extractor.embed_batch(pixels[in_doubt], cache))
            return np.column_stack([logits, novelty])

        found = extract(must_line_up=must_line_up, instead=logits_and_novelty)
        outputs = head.target.activate(found.values[:, :-1])
        return Classified(found, outputs, lambda: found.values[:, -1].astype(np.float64))

    def previewer(self, how: Preprocessing) -> Previewer | None:
        """What gives the cascade's logits and novelty, and says which images are in doubt."""
        if not ((cascade := self.head.cascade) and (engine := self._small_engine(how))):
            return None
        small = partial(engine, are_views=False)
        return lambda pixels, cache: cascade.preview(cache.features(cascade.entry, pixels, small))

    def _small_engine(self, how: Preprocessing) -> GraphEngine | None:
        """Without one, every image is seen at the full size, which is only slower."""
        encoder, cascade = self.encoder, self.head.cascade
        is_allowed = encoder.device_type == "cpu" and encoder.arithmetic.library != "torch"
        if not (cascade and self.small_graph and is_allowed):
            return None
        with suppress(NoGraphError), ThreadPoolExecutor(1) as other_core:
            if not encoder.is_loaded:  # Or one image in doubt would wait for two compilations.
                has_int8()  # The library starts up once, before the threads need it.
                other_core.submit(_compile_large, encoder)
            return GraphEngine(self.small_graph, "int8", replace(how, size=cascade.size))
        return None


def read_fitted(encoder: BaseEncoder) -> tuple[BaseEncoder, Stored]:
    """Open what the encoder's run has fitted, and give an encoder that reads as it did for that."""
    folder, precision = encoder.own_run(), encoder.arithmetic.precision
    usual = replace(encoder.extractor().runtime.fingerprint, precision=precision)
    stored = Stored.read(folder, encoder.weights_digest(), usual)
    preprocessing = cast(Preprocessing, stored.fingerprint.preprocessing)
    _require_same(folder, preprocessing, encoder.preprocessing)
    encoder = encoder.with_preprocessing(preprocessing)
    encoder.reading = stored.fingerprint.reading
    return encoder, stored._replace(fingerprint=replace(stored.fingerprint, weights=usual.weights))


def as_fitted(encoder: BaseEncoder, fingerprint: Fingerprint) -> BaseEncoder:
    """The encoder in the precision of the fit, if it still has the weights of the fit."""
    if encoder.identity().weights != fingerprint.weights:
        raise HarmonicsError("The encoder has been changed since the fit. Fit it again.")
    precision = fingerprint.precision
    return encoder.with_arithmetic(precision=precision, is_precision_stated=False, is_checked=True)


def _compile_large(encoder: BaseEncoder) -> None:
    """The engine's model is kept. If this fails, so will the runtime, which says why."""
    if graph := GraphMaker(encoder, encoder.identity(), "int8").found():
        GraphEngine(graph, "int8", encoder.preprocessing)


def require_run(run: PathLike | BaseEncoder) -> None:
    if not (isinstance(run, BaseEncoder) or Path(run).expanduser().exists()):
        raise HarmonicsError(f"No such folder: {run}. Give a run that fit or probe --out wrote.")


def _require_same(run: Path, fitted: Preprocessing, now: Preprocessing) -> None:
    """How files become squares is the classifier's to say, and all else must be the encoder's."""
    before, after = fitted.to_json(), now.decoding_as(fitted).to_json()
    if name := next((key for key in before | after if before.get(key) != after.get(key)), None):
        raise HarmonicsError(
            f"The classifier in {run} was fitted with a {name} of {before.get(name)}, and the "
            f"run's encoder has {after.get(name)}. Fit it again."
        )
