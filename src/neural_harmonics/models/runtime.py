"""Running one layer of an encoder in the quickest way that leaves its features alone."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from neural_harmonics.array_types import Floats
from neural_harmonics.data.fingerprint import Fingerprint
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.scaling import resized, to_unit
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.runtime import Entry, Layer, Precision
from neural_harmonics.logs import logger
from neural_harmonics.models.graphs.engine import GraphEngine, NoGraphError
from neural_harmonics.models.graphs.graph import Graph
from neural_harmonics.models.graphs.making import (
    IMAGES_COMPARED,
    LEAST_COSINE,
    RECIPE,
    Engine,
    GraphMaker,
    cosines,
    images_per_core,
)
from neural_harmonics.threads import one_thread

if TYPE_CHECKING:
    from neural_harmonics.models.base import BaseEncoder, Identity

_PIXELS_PER_BATCH = 256 * 32 * 32
# On a CPU, torch is faster while a batch's activations stay in the cache.
_SMALLEST_BATCH, _SMALLEST_ON_A_CPU = 32, 8
# The cores wait for each other at the end of a batch, so each should have many turns in it.
_TURNS_PER_CORE, _LARGEST_BATCH = 24, 512
# Making a graph takes about two seconds, which this many operations save on two cores.
_WORTH_A_GRAPH, _FEWEST_WORTH_A_GRAPH = 2e12, 32
# DINO's small crops, which such models have learned to recognise, are about this size.
_REDUCED_SIZE, _FEWEST_PATCHES = 96, 7
_SHARE_WORTH_SAYING = 0.5
# The graphs that could not be made. Each of a command's jobs would otherwise try again.
_failed: set[str] = set()


class NetworkRuntime:
    """The `Runtime` of any encoder. It chooses an engine once an image is not in the cache."""

    def __init__(self, encoder: "BaseEncoder", layer: Layer) -> None:
        self._encoder, self._layer, self.preprocessing = encoder, layer, encoder.preprocessing
        is_whole = layer == "backbone" and encoder.output == "features"
        self._levelling = encoder.levelling() if is_whole else None
        self.plain_width = 0 if self._levelling is None else encoder.num_features
        self._engine: Engine | None = None
        self._images, self._job = 0, ExitStack()

        size, self._is_on_cpu = self.preprocessing.size, encoder.device_type == "cpu"
        smallest = _SMALLEST_ON_A_CPU if self._is_on_cpu else _SMALLEST_BATCH
        self.batch_size = self._batch_of_torch = max(smallest, _PIXELS_PER_BATCH // size**2)
        self.advice = ""
        if encoder.is_published:
            small = reduced_size(encoder)
            if (share := (small / size) ** 2) < _SHARE_WORTH_SAYING:
                self.advice = (
                    f"--image-size {small} would take about {share:.0%} of that, and lose accuracy."
                )

    @property
    def fingerprint(self) -> Fingerprint:
        library = self._encoder.arithmetic.library if self._may_use_graph else "torch"
        recipe = f", recipe {RECIPE}" * (self._precision == "int8")
        return Fingerprint(
            self._encoder.reading,
            self.preprocessing,
            self._identity.weights,
            self._layer if self._encoder.output == "features" else self._encoder.output,
            f"{library} on {self._encoder.device_type}{recipe}",
            self._precision,
            self._identity.architecture,
        )

    @cached_property
    def entries(self) -> list[Entry]:
        # An image's patches would take more room than the image does.
        if (known := self._identity).has_users_code or self._encoder.output != "features":
            return []
        plain = replace(
            self.fingerprint, weights=known.plain_weights, architecture=known.plain_architecture
        )
        if not self._taps:
            return [Entry(plain.digest)]
        summaries = Entry(replace(plain, layer=f"backbone and maps {self._taps}").digest)
        both = [Entry(plain.digest, self._encoder.num_features), summaries]
        return both if self._levelling is None else both[::-1]

    @contextmanager
    def running(self, images: int) -> Iterator[None]:
        self._images = images
        if self._may_use_graph and (self._must_use_graph or self._is_long):
            each = _TURNS_PER_CORE * images_per_core(self.preprocessing.size)
            self.batch_size = max(
                self._batch_of_torch, min(each * (os.cpu_count() or 1), _LARGEST_BATCH)
            )
        with self._encoder.running(), self._job:
            if isinstance(self._engine, GraphEngine):
                self._spare_the_cores()
            yield

    def summarise(self, batch: Pixels, are_views: bool = False) -> Floats:
        if self._engine is None:
            return self._begin(batch, are_views)
        return self._engine(batch, are_views)

    def level(self, summaries: Floats) -> Floats:
        return summaries if self._levelling is None else summaries @ self._levelling

    def to_unit(self, pixels: Pixels, side: int | None = None) -> Floats:
        images = to_unit(pixels, self.preprocessing)
        return resized(images, side) if side else images

    def graph(self, batch: Pixels | None = None, are_views: bool = False) -> Graph | None:
        """Find the network's graph, or make it. Not every network can have one."""
        if not self._is_traceable:
            return None
        if self._maker.key in _failed and self._encoder.arithmetic.library != "openvino":
            return None
        try:
            return self._maker.found() or self._maker.made(batch, are_views)
        except NoGraphError as error:
            _failed.add(self._maker.key)
            self._give_up(error)
            return None

    @cached_property
    def _identity(self) -> "Identity":
        return self._encoder.identity(self._layer)

    @property
    def _is_traceable(self) -> bool:
        """Whether a summariser or a graph can stand for this layer."""
        return self._layer == "backbone" and not self._identity.has_users_code

    @cached_property
    def _taps(self) -> list[int]:
        return self._encoder.taps() if self._is_traceable or self._levelling is not None else []

    @cached_property
    def _maker(self) -> GraphMaker:
        return GraphMaker(self._encoder, self._identity, self._precision)

    @cached_property
    def _may_use_graph(self) -> bool:
        is_allowed = self._is_on_cpu and self._encoder.arithmetic.library != "torch"
        return is_allowed and self._is_traceable

    @property
    def _must_use_graph(self) -> bool:
        return self._precision == "int8" or self._encoder.arithmetic.library == "openvino"

    @cached_property
    def _precision(self) -> Precision:
        """That which was asked for, or else the nearest that can be had."""
        asked = self._encoder.arithmetic.precision
        if asked == "float32" or (asked == "int8" and self._may_use_graph):
            return asked
        return self._encoder.fastest_float

    def _begin(self, batch: Pixels, are_views: bool) -> Floats:
        """Choose the engine. bfloat16 is kept only if the first images agree in it."""
        encoder, first = self._encoder, batch[:IMAGES_COMPARED]
        graph = self._graph_if_quicker(first, are_views) if self._may_use_graph else None
        if graph and self._images:
            self._spare_the_cores()
        if self._precision == "int8" and not (graph and graph.is_int8):
            self._precision = encoder.fastest_float
            if encoder.arithmetic.is_precision_stated:
                logger.warning(f"{encoder.name} has no int8 form, so it runs in {self._precision}.")
        self._engine = self._engine_of(graph, self._precision)
        library = "OpenVINO" if isinstance(self._engine, GraphEngine) else "torch"
        logger.debug(
            f"{library} runs the network at {self.preprocessing.size} px, in {self._precision}."
        )
        found = self._engine(batch, are_views)
        # An earlier check may have been of torch's bfloat16, which rounds less often.
        is_checked = encoder.arithmetic.is_checked and not (graph and self._is_long)
        if self._precision != "bfloat16" or is_checked:
            return found
        exact = self._engine_of(None if encoder.is_loaded else graph, "float32")
        if (cosine := cosines(found[: len(first)], exact(first, are_views)).min()) >= LEAST_COSINE:
            return found
        logger.info(f"bfloat16 changes these features (cosine {cosine:.4f}), so it is not used.")
        self._precision, self._engine = "float32", self._engine_of(graph, "float32")
        return self._engine(batch, are_views)

    @property
    def _is_long(self) -> bool:
        return is_long_job(self._encoder, self._images)

    def _graph_if_quicker(self, first: Pixels, are_views: bool) -> Graph | None:
        encoder = self._encoder
        if self._must_use_graph:
            return self.graph(first, are_views)
        at_hand = None if encoder.is_loaded else self._maker.found()
        if not self._is_long:
            return at_hand  # Importing torch would take longer than the job.
        graph = at_hand or self.graph(first, are_views)
        return graph if graph and graph.is_faster else None

    def _engine_of(self, graph: Graph | None, precision: Precision) -> Engine:
        if graph:
            try:
                return GraphEngine(graph, precision, self.preprocessing)
            except NoGraphError as error:
                self._give_up(error)
                precision = "float32"
        from neural_harmonics.models.torch_engine import TorchEngine

        most = self._batch_of_torch
        return TorchEngine(self._encoder.loaded(), self._layer, self._taps, precision, most)

    def _give_up(self, error: NoGraphError) -> None:
        if self._encoder.arithmetic.library == "openvino":
            raise HarmonicsError(f"{error}\nLeave out --runtime.") from error
        logger.info(f"{error} So torch runs it.")

    def _spare_the_cores(self) -> None:
        """After each product, NumPy's threads would spin on the cores that the graph needs."""
        self._job.enter_context(one_thread())


def graph_of(encoder: "BaseEncoder") -> Graph | None:
    """Find or make it. With it a run predicts on a CPU, even if it was fitted on a GPU."""
    is_wanted = encoder.arithmetic.library != "torch"
    return NetworkRuntime(encoder, "backbone").graph() if is_wanted else None


def is_long_job(encoder: "BaseEncoder", images: int) -> bool:
    return images >= _FEWEST_WORTH_A_GRAPH and images * encoder.operations() >= _WORTH_A_GRAPH


def reduced_size(encoder: "BaseEncoder", least: int = 0) -> int:
    """The size to run a published model at when its own is too slow: a whole number of patches."""
    return encoder.patch * max(
        math.ceil(max(_REDUCED_SIZE, least) / encoder.patch), _FEWEST_PATCHES
    )
