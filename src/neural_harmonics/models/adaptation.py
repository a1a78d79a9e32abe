"""Levelling a trained network for new images, with no gradients.

One pass gives the summaries of each image and of one view of it. Each kind of view and each
strength then costs only a solve, and the best of them is kept, unless none beats the network as is.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from neural_harmonics.array_types import Floats
from neural_harmonics.classify.selection import Labelled, Selection, Selector
from neural_harmonics.classify.splits import Rows
from neural_harmonics.data.cache import CachedImages
from neural_harmonics.logs import timed
from neural_harmonics.metrics.graphs import Reference
from neural_harmonics.models.alternatives import Alternatives
from neural_harmonics.models.backbones.levelled import LevelledNet, Summariser
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.summaries import Summaries
from neural_harmonics.runs.files import Record
from neural_harmonics.spectral.ritz import Harmonics

# More images than this cost time, and change the result little.
MOST_IMAGES = 2048
FEWEST_IMAGES = 12

# Each is a share of the mean variance between views, so a lower one levels more strongly.
_FLOORS = {"gentle": 4.0, "strong": 0.5}
# Many classes ignore both, and trying them together takes no more views.
_GEOMETRIC = ("framing", "orientation")
_BOTH = " and ".join(_GEOMETRIC)


class Candidate(NamedTuple):
    """A way to make features from summaries. That of the network as it is has no `strength`.

    Attributes:
        read: From those features to the outputs of the projector's first layer.
    """

    views: str
    strength: str | None
    matrix: Tensor
    read: Tensor


@dataclass(frozen=True)
class Adaptation:
    """The candidates, of which the first changes nothing, and the choice among them."""

    summaries: Summaries
    candidates: list[Candidate]
    selection: Selection

    @classmethod
    @timed("Solving and choosing")
    def solve(
        cls,
        encoder: Encoder,
        summaries: Summaries,
        labelled: Labelled,
        seed: int,
        reference: Reference | None = None,
    ) -> Self:
        width, first = encoder.num_features, _first_layer(encoder)
        read = torch.empty(width, 0) if first is None else first.weight.detach().T.cpu()
        own = torch.eye(summaries.of_images.shape[1], width)
        candidates = [Candidate(next(iter(summaries.kinds)), None, own, read)]
        tried = [*product(summaries.kinds, _FLOORS)]
        if summaries.kinds.keys() >= {*_GEOMETRIC}:
            summaries = summaries.joined(_BOTH, _GEOMETRIC)
            tried.append((_BOTH, "strong"))
        for kind, strength in tried:
            solved = summaries.solve(kind, _FLOORS[strength], read)
            candidates.append(Candidate(kind, strength, *solved))
        features = [(summaries.of_images @ each.matrix).numpy() for each in candidates]
        return cls(summaries, candidates, Selector(features, reference).select(labelled, seed))

    @property
    def choice(self) -> int:
        return self.selection.choice

    @property
    def chosen(self) -> Candidate:
        return self.candidates[self.choice]

    @torch.no_grad()
    def apply(self, encoder: Encoder) -> None:
        """Level the encoder in place. Its projector's outputs stay as they were."""
        if self.choice:
            backbone = LevelledNet(self.summaries.summariser, self.chosen.matrix)
            encoder.backbone = backbone.to(encoder.device).eval()
            encoder.backbone_config = backbone.backbone_config()
            if first := _first_layer(encoder):
                first.weight.copy_(self.chosen.read.T)

    def alternatives(self, digests: NDArray[np.int64]) -> Alternatives | None:
        """`digests` are the labelled images'. Returns None if every fold makes the same choice."""
        without = self.selection.without
        if not (differs := without != self.choice).any():
            return None
        others, choices = np.unique(without[differs], return_inverse=True)
        matrices = np.stack([self.candidates[other].matrix.numpy() for other in others])
        taps = np.array(self.summaries.summariser.taps, np.intp)
        return Alternatives(matrices, digests[differs], choices, taps, np.array(self.choice > 0))

    def harmonics(self) -> Harmonics:
        """Of the chosen features, on the graph that joins each image to its view."""
        summaries, rows = self.summaries, self.summaries.kinds[self.chosen.views]
        both = torch.stack([summaries.of_images[rows], summaries.of_views[self.chosen.views]])
        pairs = (both @ self.chosen.matrix).numpy()
        return Harmonics.fit(*np.split(pairs, [3 * len(rows) // 4], axis=1))

    def outputs(self, count: int) -> list[Floats]:
        """The features of the first images, before and after."""
        first = self.summaries.of_images[None, :count]
        return [(first @ each.matrix).numpy() for each in (self.candidates[0], self.chosen)]

    def to_record(self) -> Record:
        tried = [
            {"views": each.views if each.strength else None, "strength": each.strength}
            | found._asdict()
            for each, found in zip(self.candidates, self.selection.evidence, strict=True)
        ]
        counts = {"images": len(self.summaries.of_images), "labelled": len(self.selection.without)}
        fair = self.selection.held_out
        held_out = fair and {"accuracy": fair[0], "error": fair[1]}
        return {**counts, "candidates": tried, "choice": self.choice, "held_out": held_out}


def side_by_side(encoder: Encoder, alternatives: Alternatives) -> Encoder:
    """An encoder whose features are those of all the alternatives, one after another."""
    summariser = Summariser(encoder.backbone, encoder.backbone_config, alternatives.taps.tolist())
    if alternatives.is_levelled and isinstance(encoder.backbone, LevelledNet):
        summariser = encoder.backbone.summariser
    network = LevelledNet(summariser, torch.from_numpy(np.hstack([*alternatives.matrices]))).eval()
    return encoder.with_backbone(network, network.backbone_config())


def distinct_rows(images: CachedImages, rng: np.random.Generator) -> Rows:
    """In random order. Copies would pass for clusters, and would be tested on each other."""
    return rng.permutation(np.unique(images.index.digests, return_index=True)[1])


def _first_layer(encoder: Encoder) -> nn.Linear | None:
    return next((layer for layer in encoder.projector if isinstance(layer, nn.Linear)), None)
