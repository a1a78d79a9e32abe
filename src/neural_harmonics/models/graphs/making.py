"""Finding an encoder's graph, or making it and checking it against torch."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from neural_harmonics.array_types import Floats, unit_rows
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.features.runtime import Precision
from neural_harmonics.files import digest_of
from neural_harmonics.logs import timed
from neural_harmonics.memory import release_memory
from neural_harmonics.models import shelf
from neural_harmonics.models.graphs.engine import GraphEngine, NoGraphError
from neural_harmonics.models.graphs.graph import Graph
from neural_harmonics.models.graphs.quantising import quantise, sample_pictures
from neural_harmonics.runs.files import GRAPH_FILE

if TYPE_CHECKING:
    from neural_harmonics.models.base import BaseEncoder, Identity

# From stored pixels (N, H, W, C), or from views (N, C, H, W) in [0, 1], to summaries.
Engine = Callable[[Pixels, bool], Floats]

# Raise it whenever a change here would give another graph for the same network. Runs keep theirs.
RECIPE = 1
IMAGES_COMPARED = 8
# A few of DINOv2's images fall to 0.999 in bfloat16, so a higher bar would leave speed to chance.
LEAST_COSINE = 0.995

# A core's batch is quickest when it just fits in that core's cache.
_PIXELS_PER_CORE, _MOST_PER_CORE = 2 * 224**2, 32
# Below this, a wrong conversion is a likelier cause than rounding.
_LEAST_MEAN_COSINE = 0.9
_CLEARLY_SLOWER = 1.1


class GraphMaker:
    def __init__(self, encoder: "BaseEncoder", identity: "Identity", precision: Precision) -> None:
        self._encoder, self._precision, self._taps = encoder, precision, encoder.taps()
        how, network = encoder.preprocessing, [identity.plain_weights, identity.plain_architecture]
        self._shape = images_per_core(how.size), how.channels, how.size, how.size
        outputs: dict[str, object] = {"features": self._taps, "unpooled": [self._taps]}
        output = outputs.get(encoder.output, encoder.output)
        self.key = digest_of([network, output, self._shape[1:], precision == "int8"])

    def found(self) -> Graph | None:
        run = self._encoder.run
        own = run and Graph.read(run / GRAPH_FILE, self.key)
        return own or Graph.read(shelf.place(self.key, RECIPE), self.key)

    @timed("Making the network's graph")
    def made(self, batch: Pixels | None = None, are_views: bool = False) -> Graph:
        """It is compared with torch on the batch, or else on some photographs."""
        from neural_harmonics.models.graphs.tracing import traced
        from neural_harmonics.models.torch_engine import TorchEngine

        encoder, precision = self._encoder.loaded(), self._precision
        if batch is None:
            batch, are_views = sample_pictures(self._shape, IMAGES_COMPARED), True
        count = max(self._shape[0], IMAGES_COMPARED // 2)
        batch = np.resize(batch, (count, *batch.shape[1:]))
        try:
            model = traced(encoder.first_stage(self._taps), self._shape)
            graph = Graph.of(self.key, model, precision == "int8" and quantise(model))
            del model  # Compiling makes copies of its own.
            release_memory()
            ours = GraphEngine(graph, precision, encoder.preprocessing)
            found = ours(batch, are_views)
        except NoGraphError:
            raise
        except Exception as error:  # Tracing runs any library's code, and each has its own errors.
            raise NoGraphError.of(error) from error
        usual = precision if precision == "float32" else encoder.fastest_float
        theirs = TorchEngine(encoder, "backbone", self._taps, usual)
        expected = theirs(batch, are_views)
        least = LEAST_COSINE if precision == "float32" else _LEAST_MEAN_COSINE
        if not (cosine := cosines(found, expected).mean()) >= least:
            raise NoGraphError(f"OpenVINO changes {encoder.name}'s features (cosine {cosine:.4f}).")
        if encoder.device_type == "cpu" and not graph.is_int8:
            seconds, their_seconds = (_seconds(each, batch, are_views) for each in (ours, theirs))
            graph = replace(graph, is_faster=seconds < _CLEARLY_SLOWER * their_seconds)
        shelf.put(graph.to_bytes(), self.key, RECIPE, is_sealed=True)
        release_memory()
        return graph


def images_per_core(size: int) -> int:
    return min(max(_PIXELS_PER_CORE // size**2, 1), _MOST_PER_CORE)


def cosines(first: Floats, second: Floats) -> Floats:
    first, second = (unit_rows(each.reshape(len(each), -1)) for each in (first, second))
    return (first * second).sum(1)


def _seconds(engine: Engine, batch: Pixels, are_views: bool) -> float:
    """In the processor's time, which other programs disturb least."""
    start = time.process_time()
    engine(batch, are_views)
    return time.process_time() - start
