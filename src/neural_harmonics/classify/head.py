"""The part of a classifier that is not its encoder."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple, Self

import numpy as np

from neural_harmonics.array_types import Floats, Mask, Matrix
from neural_harmonics.classify.layer import Weights, logits_of
from neural_harmonics.classify.memory import Memory
from neural_harmonics.classify.novelty import UNUSUAL, Novelty
from neural_harmonics.classify.preview import Preview
from neural_harmonics.classify.rules import NO_RULES, Rules
from neural_harmonics.classify.stored import Stored
from neural_harmonics.classify.targets import TARGETS, Target
from neural_harmonics.data.fingerprint import Fingerprint

_OF_PREVIEW = "preview."
_ARRAYS = ("mean", "std", "weights")


class Cascade(NamedTuple):
    """Each image is seen at a smaller `size` first.

    Attributes:
        graph: The key of the network's graph at that size.
        entry: The digest under which its summaries are cached.
    """

    preview: Preview
    size: int
    graph: str
    entry: str


@dataclass(frozen=True)
class Head:
    """One linear layer on standardised features.

    Attributes:
        novelty: What tells images that are unlike its own. A classifier of format 1 has none.
        values: The number that each class stands for, if the labels were given as numbers.
        rules: What was asked of its decisions. The bias already holds any threshold for a recall.
    """

    target: Target
    mean: Floats
    std: Floats
    weights: Weights
    novelty: Novelty | None = None
    values: list[float] | None = None
    cascade: Cascade | None = None
    rules: Rules = NO_RULES
    memory: Memory | None = None

    @property
    def layer(self) -> Weights:
        """The weights take the standardising, which would otherwise copy all the features."""
        slopes = (self.weights[:-1] / self.std[:, None]).astype(np.float32)
        return np.vstack([slopes, self.weights[-1] - self.mean.astype(np.float64) @ slopes])

    def outputs(self, features: Floats) -> Matrix:
        """Probabilities, or for a number its one column."""
        return self.target.activate(logits_of(self.layer, features))

    def novelties(self, features: Floats) -> Matrix:
        if self.novelty is None:
            return np.full(len(features), np.nan)
        return self.novelty(features)

    def are_novel(self, ids: Sequence[str], features: Floats) -> Mask:
        """Which of these images came after the fit, and are unlike those that were there."""
        found = self.memory.are_new(ids) if self.memory else np.zeros(len(ids), bool)
        found[found] = self.novelties(features[found]) > UNUSUAL
        return found

    def stored(self, fingerprint: Fingerprint) -> Stored:
        header: dict[str, object] = {
            "target": self.target.kind,
            "classes": self.target.names,
            "values": self.values,
            "rules": asdict(self.rules),
        }
        arrays = {key: getattr(self, key) for key in _ARRAYS}
        arrays |= asdict(self.novelty) if self.novelty else {}
        arrays |= self.memory._asdict() if self.memory else {}
        if self.cascade:
            preview, size, graph, entry = self.cascade
            margin = preview.least_margin
            header["cascade"] = {"size": size, "graph": graph, "entry": entry, "margin": margin}
            own = {"weights": preview.weights, **asdict(preview.novelty)}
            arrays |= {_OF_PREVIEW + key: array for key, array in own.items()}
        return Stored(header, arrays, fingerprint)

    @classmethod
    def of(cls, stored: Stored) -> Self:
        header, arrays = stored.header, dict(stored.arrays)
        target = TARGETS[header["target"]](header["classes"])
        mean, std, weights = (arrays.pop(key) for key in _ARRAYS)
        cascade = None
        if about := header.get("cascade"):
            keys = [key for key in arrays if key.startswith(_OF_PREVIEW)]
            own = {key.removeprefix(_OF_PREVIEW): arrays.pop(key) for key in keys}
            preview = Preview(own.pop("weights"), Novelty(**own), about.pop("margin"))
            cascade = Cascade(preview, **about)
        memory = Memory(*map(arrays.pop, Memory._fields)) if "taught" in arrays else None
        novelty, rules = Novelty(**arrays) if arrays else None, Rules(**header.get("rules", {}))
        return cls(target, mean, std, weights, novelty, header["values"], cascade, rules, memory)
