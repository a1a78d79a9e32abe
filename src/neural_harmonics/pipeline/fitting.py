"""The one way from an encoder and a labelled data set to a fitted layer and its score."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.classify.assessment import Assessment
from neural_harmonics.classify.head import Head
from neural_harmonics.classify.memory import Memory
from neural_harmonics.classify.novelty import Novelty
from neural_harmonics.classify.validation import Alternative
from neural_harmonics.data.dataset import Dataset
from neural_harmonics.features.features import Features
from neural_harmonics.logs import timed
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.graphs.graph import Graph
from neural_harmonics.pipeline.earlier import compared_with_earlier
from neural_harmonics.pipeline.embedding import SMALL, Embedded
from neural_harmonics.pipeline.fit_options import FitOptions
from neural_harmonics.pipeline.labelled_patches import embedded_patches


@dataclass(frozen=True)
class Fit:
    """All that fitting a classifier found. The first three are as in `Embedded`.

    Attributes:
        alternatives: Other features of the labelled images, on which some of them were scored.
        small_graph: The network of the head's cascade, if it has one.
    """

    encoder: Encoder
    parts: list[Features]
    ids: list[str]
    assessment: Assessment
    head: Head
    alternatives: list[Alternative]
    small_graph: Graph | None

    @classmethod
    def of(cls, given: BaseEncoder, dataset: Dataset, options: FitOptions, adapts: bool) -> Self:
        if dataset.has_shapes:
            return cls.to(embedded_patches(given, dataset, options), options)
        fit = cls.to(Embedded.of(given, dataset, options, adapts, {}), options)
        return fit.scored(earlier=compared_with_earlier(given, fit.assessment, fit.parts[-1]))

    @classmethod
    def to(cls, found: Embedded, options: FitOptions) -> Self:
        task, pooled, maker, parts = found.task, found.pooled, found.maker, found.parts
        predict: Callable[[Head, Floats], Matrix] = Head.outputs
        if task.has_test_set and maker:
            predict = partial(maker.outputs, parts[1].beside[SMALL])
        with timed("Fitting the classifier"):
            assessment = Assessment.of(
                task,
                pooled.values,
                parts[1].values if task.has_test_set else None,
                options.seed,
                options.balanced,
                found.alternatives,
                predict,
                found.confirmed,
                options.rules,
            )
            novelty = Novelty.fit(pooled.plain, options.seed)
        taught = pooled.digests[: task.count] + (found.confirmed.digests if found.confirmed else [])
        head = replace(
            assessment.head,
            novelty=novelty,
            values=[found.values[name] for name in task.target.names if name in found.values]
            or None,
            cascade=maker.for_head(assessment.head) if maker else None,
            memory=Memory.of(found.listed, taught),
        )
        others = [Alternative(table[: task.count], scores) for table, scores in found.alternatives]
        graph = maker.graph if maker and head.cascade else None
        fit = cls(found.encoder, parts, found.ids, assessment, head, others, graph)
        return fit.scored(of_patches=found.of_patches)

    def scored(self, **figures: Any) -> Self:
        """The same fit, with these in its evaluation."""
        evaluation = replace(self.assessment.evaluation, **figures)
        return replace(self, assessment=replace(self.assessment, evaluation=evaluation))
