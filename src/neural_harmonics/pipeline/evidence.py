"""The heat that shows which parts of an image speak for a classifier's answer."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import numpy as np

from neural_harmonics.array_types import Floats, Indices, slices
from neural_harmonics.classify.head import Head
from neural_harmonics.classify.layer import logits_of
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.scan import scan_pixels
from neural_harmonics.data.sources.base import Source
from neural_harmonics.features.cache import FeatureCache
from neural_harmonics.features.extraction import GrowingTable, Thumbnailer
from neural_harmonics.models.attribution import Attribution
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.graphs.making import images_per_core
from neural_harmonics.pipeline.predictor import Classified, Predictor

_AT_ONCE = 64


class Evidence:
    def __init__(self, encoder: BaseEncoder, head: Head) -> None:
        self._encoder, self._head = encoder.loaded(), head
        self._attribution = Attribution(self._encoder)
        self._slopes = slopes = head.layer[:-1].T.astype(np.float32)
        if head.target.kind == "classes":  # Only the differences between them decide.
            self._slopes = slopes - (slopes.sum(0) - slopes) / (len(slopes) - 1)

    def of(self, pixels: Pixels, outputs: Indices | None = None) -> tuple[Floats, Floats]:
        """The summaries, and the heat (N, side, side) for these `outputs`, or else the largest."""
        layer = self._head.layer

        def slopes_for(part: slice) -> Callable[[Floats], Floats]:
            return lambda features: self._slopes[
                logits_of(layer, features).argmax(1) if outputs is None else outputs[part]
            ]

        parts = slices(len(pixels), 2 * images_per_core(self._encoder.preprocessing.size))
        found = [self._attribution(pixels[part], slopes_for(part)) for part in parts]
        summaries, heat = map(np.concatenate, zip(*found, strict=True))
        return summaries, heat

    def classify(
        self, predictor: Predictor, source: Source, thumbnails: Thumbnailer | None
    ) -> tuple[Classified, Floats]:
        """Give what `Predictor.classify` does, and the heat. In float32, one pass gives both."""
        encoder, head, grids = self._encoder, self._head, GrowingTable(len(source.ids))
        extractor = encoder.extractor()
        if encoder.arithmetic.precision != "float32":
            classified = predictor.classify(extractor, source, thumbnails)
            return classified, self.behind(classified)

        def summaries(pixels: Pixels, _: FeatureCache) -> Floats:
            found, heat = self.of(pixels)
            grids.append(heat)
            return found

        found = extractor.extract(source, thumbnails=thumbnails, instead=summaries)
        plain, features = found.values[:, : encoder.num_features], extractor.level(found.values)
        found = replace(found, values=features, plain=plain)
        classified = Classified(found, head.outputs(features), lambda: head.novelties(plain))
        return classified, grids.rows

    def behind(self, classified: Classified) -> Floats:
        """The heat for answers that have been given, from another pass."""
        found, chosen = classified.found, classified.outputs.argmax(1)
        images = scan_pixels(found.source, found.extractor.spec, ImageIndex(), "Finding evidence")
        with self._encoder.running():
            return np.concatenate(
                [
                    self.of(np.stack([*islice(images, _AT_ONCE)]), chosen[part])[1]
                    for part in slices(len(chosen), _AT_ONCE)
                ]
            )
