"""Fitting the cascade, by which most images are classified at half their size."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.classify.head import Cascade, Head
from neural_harmonics.classify.layer import logits_of
from neural_harmonics.classify.preview import Preview
from neural_harmonics.data.dataset import draw
from neural_harmonics.data.sources.base import Source, Subset
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.logs import logger, silenced, timed
from neural_harmonics.models.adaptation import MOST_IMAGES
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.graphs.graph import Graph
from neural_harmonics.models.halving import halved
from neural_harmonics.models.runtime import graph_of
from neural_harmonics.pipeline.adapting import Adapted

# With fewer, too few previews are wrong to show which margin can be trusted.
_FEWEST_IMAGES = 200
# A small image costs about a quarter of a large one, so little is saved beyond this.
_MOST_IN_DOUBT = 0.6


@dataclass
class CascadeMaker:
    """Some training images' `summaries` at the small size, and `features` at the full one.

    Attributes:
        levelling: The encoder's matrix from summaries to features.
    """

    small: FeatureExtractor
    graph: Graph
    summaries: Floats
    features: Floats
    levelling: Floats
    seed: int
    _made: list[Cascade | None] = field(default_factory=list)

    @classmethod
    def of(
        cls, encoder: Encoder, source: Source, adapted: Adapted | None, seed: int
    ) -> Self | None:
        """The sample is the adaptation's, or else part of that over which labels are spread."""
        if adapted and (known := adapted.adaptation.summaries).small:
            small, summaries = known.small
            levelling = adapted.adaptation.chosen.matrix.numpy()
            features = known.of_images.numpy() @ levelling
        elif len(source.ids) >= _FEWEST_IMAGES and (found := halved(encoder)):
            small, rows = found, draw(source.ids, MOST_IMAGES, seed)
            with silenced():  # The notices are given for the images that the classifier uses.
                both = encoder.extractor().extract(
                    Subset.of_rows(source, rows), beside={"small": small.extractor()}
                )
            distinct = np.unique(both.index.digests, return_index=True)[1]
            summaries, features = both.beside["small"][distinct], both.values[distinct]
            levelling = np.eye(summaries.shape[1], features.shape[1], dtype=np.float32)
            if (own := encoder.levelling()) is not None:
                levelling[: len(own)] = own
        else:
            return None
        if len(summaries) < _FEWEST_IMAGES or not (graph := graph_of(small)):
            return None
        return cls(small.extractor(), graph, summaries, features, levelling, seed)

    def for_head(self, head: Head) -> Cascade | None:
        """A fit has only one head, so the answer is kept."""
        if not self._made:
            self._made.append(self._fit(head))
        return self._made[0]

    def outputs(self, summaries: Floats, head: Head, features: Floats) -> Matrix:
        """What `predict` would give, for images that have been seen at both sizes."""
        outputs = head.outputs(features)
        if cascade := self.for_head(head):
            logits, _, in_doubt = cascade.preview(summaries)
            outputs[~in_doubt] = head.target.activate(logits[~in_doubt])
        return outputs

    @timed("Fitting the cascade")
    def _fit(self, head: Head) -> Cascade | None:
        layer, size = head.layer, self.small.spec.size
        start = np.vstack([self.levelling @ layer[:-1], layer[-1]])
        logits = logits_of(layer, self.features)
        preview, share = Preview.fit(self.summaries, logits, start, len(layer) - 1, self.seed)
        if share > _MOST_IN_DOUBT:
            logger.info(f"Too many of these images are in doubt at {size} px, so it is not used.")
            return None
        logger.info(
            f"New images will be seen at {size} px first, and about {share:.0%} of them again at "
            "the full size."
        )
        return Cascade(preview, size, self.graph.key, self.small.runtime.entries[0].digest)
